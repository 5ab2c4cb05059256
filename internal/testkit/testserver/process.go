package testserver

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// A Process is a server that can be crashed, stalled and started again at the
// same address. Call its methods from the test's goroutine.
type Process struct {
	// Addr is the HOST:PORT that it listens on.
	Addr string

	t       TB
	command func() *exec.Cmd
	ready   func() error
	crash   syscall.Signal
	logPath string

	cmd    *exec.Cmd // nil while it is down
	exited chan struct{}
}

// Run starts what command returns, and waits until it listens on addr.
func Run(t TB, addr string, command func() *exec.Cmd) *Process {
	t.Helper()
	return run(t, addr, command, syscall.SIGKILL, func() error {
		conn, err := net.DialTimeout("tcp", addr, time.Second)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

func run(t TB, addr string, command func() *exec.Cmd, crash syscall.Signal, ready func() error) *Process {
	t.Helper()
	p := &Process{Addr: addr, t: t, command: command, ready: ready, crash: crash, logPath: filepath.Join(tempDir(t, ""), "log")}
	t.Cleanup(p.Kill)
	p.Start()
	return p
}

// Start starts the server if it is down, and waits until it is ready.
func (p *Process) Start() {
	p.t.Helper()
	if p.cmd != nil {
		return
	}
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	Must(p.t, err)
	defer log.Close()
	cmd, exited := p.command(), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	dieWithParent(cmd, p.crash)
	Must(p.t, cmd.Start())
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	p.await(p.ready)
}

// await polls until condition returns nil.
func (p *Process) await(condition func() error) {
	p.t.Helper()
	timeout := time.After(startTimeout)
	for err := condition(); err != nil; err = condition() {
		select {
		case <-p.exited:
			p.t.Fatalf("%s ended with %v:\n%s", p.cmd.Path, p.cmd.ProcessState, p.Log())
		case <-timeout:
			p.t.Fatalf("%s is not ready after %v: %v\n%s", p.cmd.Path, startTimeout, err, p.Log())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Kill ends the server with no chance to save anything, and waits for that.
func (p *Process) Kill() {
	if p.cmd == nil {
		return
	}
	_ = p.cmd.Process.Signal(p.crash) // It fails only if the server has ended.
	p.Resume()
	<-p.exited
	p.cmd = nil
}

// Terminate sends SIGTERM, waits for the server to end, and returns its exit status.
func (p *Process) Terminate() int {
	p.t.Helper()
	Must(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	select {
	case <-p.exited:
	case <-time.After(startTimeout):
		p.t.Fatalf("%s is still running %v after SIGTERM:\n%s", p.cmd.Path, startTimeout, p.Log())
	}
	status := p.cmd.ProcessState.ExitCode()
	p.cmd = nil
	return status
}

// Stall freezes the server. Connections stay open and get no answer.
func (p *Process) Stall() {
	if p.cmd != nil {
		freeze(p.cmd.Process, true)
	}
}

// Resume undoes Stall.
func (p *Process) Resume() {
	if p.cmd != nil {
		freeze(p.cmd.Process, false)
	}
}

// Log returns all that the server has printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}
