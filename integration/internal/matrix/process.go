package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/flightsession/flightsession/session"
)

// command prepares a program that is killed when the trial ends.
func (t *trial) command(argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "TMPDIR="+t.dir) // A killed program cannot clean up.
	stderr, err := os.CreateTemp(t.dir, filepath.Base(argv[0])+"-*.log")
	t.must(err)
	cmd.Stderr = stderr
	t.logs = append(t.logs, stderr.Name())
	t.cleanup(func() {
		_ = cmd.Wait() // It was killed, or has been waited for.
		stderr.Close()
	})
	return cmd
}

// start starts a program, and returns its output by lines.
func (t *trial) start(cmd *exec.Cmd) *bufio.Scanner {
	stdout, err := cmd.StdoutPipe()
	t.must(err)
	t.must(cmd.Start())
	return bufio.NewScanner(stdout)
}

func (t *trial) logTails() string {
	const tail = 600
	var text strings.Builder
	for _, path := range t.logs {
		if b, _ := os.ReadFile(path); len(b) > 0 {
			fmt.Fprintf(&text, "\n  %s: %q", filepath.Base(path), b[max(0, len(b)-tail):])
		}
	}
	return text.String()
}

// server starts a server that announces its address, and returns that.
func (t *trial) server(argv ...string) string {
	cmd := t.command(argv...)
	out := t.start(cmd)
	out.Scan()
	addr, ok := strings.CutPrefix(out.Text(), "Server listening on ")
	if !ok {
		t.failf("%s did not start: its first line is %q", argv[0], out.Text())
	}
	t.servers[addr] = cmd
	return addr
}

// serve starts "flightsession serve". The servers of one trial share a key.
// If the trial watches cookies, the address is that of a tap before the server.
func (t *trial) serve(mode string, flags ...string) string {
	addr := t.serveAt("127.0.0.1:0", mode, flags)
	if t.watches != nil {
		return t.tap(addr, hooks{watch: new(cookieWatch)}).addr
	}
	return addr
}

// restart kills the server at addr, and starts another in its place.
func (t *trial) restart(addr, mode string, flags ...string) {
	t.must(t.servers[addr].Process.Kill())
	_ = t.servers[addr].Wait() // It was killed.
	t.serveAt(addr, mode, flags)
}

func (t *trial) serveAt(addr, mode string, flags []string) string {
	keys := filepath.Join(t.dir, "keys")
	if _, err := os.Stat(keys); err != nil {
		t.file("keys", []byte(session.NewKey().Reveal()))
	}
	argv := []string{tool("go/flightsession"), "serve", "--listen", addr, "--mode", mode, "--key-file", keys}
	return t.server(append(argv, flags...)...)
}

// file writes a temporary file and returns its path.
func (t *trial) file(name string, content []byte) string {
	path := filepath.Join(t.dir, name)
	t.must(os.WriteFile(path, content, 0o600))
	return path
}
