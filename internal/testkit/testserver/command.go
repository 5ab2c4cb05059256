package testserver

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// commandTimeout bounds a program's life, so that one which hangs fails its own test.
const commandTimeout = 15 * time.Minute

// Command prepares a program that cannot outlive the test. It gets a TMPDIR of
// its own, since a killed program leaves its files behind. A program with no
// directory in its name is looked for in PATH, and may be missing.
func Command(t TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	dir := tempDir(t, "")
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	if cmd.Err != nil {
		Unavailable(t, program+" is not installed")
	}
	cmd.Env = append(os.Environ(), "TMPDIR="+dir)
	dieWithParent(cmd, syscall.SIGKILL)
	return cmd
}

// Output runs a program that must succeed, and returns all that it printed.
func Output(t TB, program string, args ...string) string {
	t.Helper()
	out, err := Command(t, program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// Serve is [Run] for a program that needs only its arguments.
func Serve(t TB, addr, program string, args ...string) *Process {
	t.Helper()
	return Run(t, addr, func() *exec.Cmd { return Command(t, program, args...) })
}

// Build builds the Go program in a directory, and returns the path of the result.
func Build(t TB, dir string, flags ...string) string {
	t.Helper()
	path := filepath.Join(tempDir(t, ""), "program.exe")
	Output(t, "go", append([]string{"-C", dir, "build", "-buildvcs=false", "-o", path}, flags...)...)
	return path
}

// Peer returns the directory in which integration/install-peer.sh has put a peer.
func Peer(t TB, name string) string {
	t.Helper()
	const exitUnavailable = 3
	_, thisFile, _, _ := runtime.Caller(0)
	root := filepath.Join(filepath.Dir(thisFile), "..", "..", "..")
	install := Command(t, filepath.Join(root, "integration", "install-peer.sh"), name)
	if out, err := install.CombinedOutput(); install.ProcessState.ExitCode() == exitUnavailable {
		Unavailable(t, name+" cannot be had: "+strings.TrimSpace(string(out)))
	} else if err != nil {
		t.Fatalf("installing %s: %v\n%s", name, err, out)
	}
	return filepath.Join(root, ".tools", name)
}

// JDBC runs a Java source file with Arrow's JDBC driver, as [Output] runs a program.
func JDBC(t TB, source string, args ...string) string {
	t.Helper()
	return Output(t, "java", append([]string{"--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
		"-cp", filepath.Join(Peer(t, "jdbc"), "lib", "*"), source}, args...)...)
}

// Unavailable skips a test that lacks something, or fails it if CI=true.
func Unavailable(t TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s, and CI=true", reason)
	} else {
		t.Skipf("%s", reason)
	}
}
