package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func attributes(cmd *exec.Cmd) *syscall.SysProcAttr {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	return cmd.SysProcAttr
}

// dieWithParent covers a test binary that ends without running its clean-ups.
func dieWithParent(cmd *exec.Cmd, signal syscall.Signal) { attributes(cmd).Pdeathsig = signal }

func runAs(cmd *exec.Cmd, uid, gid int) {
	attributes(cmd).Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// freeze stops or continues a process and its children. A process group would
// not do: each PostgreSQL backend starts its own.
func freeze(p *os.Process, stop bool) {
	signal := syscall.SIGCONT
	if stop {
		signal = syscall.SIGSTOP
	}
	if p.Signal(signal) != nil {
		return
	}
	if stop {
		awaitStopped(p.Pid)
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if _, parent := status(dir); parent == p.Pid {
			child, _ := strconv.Atoi(filepath.Base(dir))
			if syscall.Kill(child, signal) == nil && stop {
				awaitStopped(child)
			}
		}
	}
}

func awaitStopped(pid int) {
	for {
		if state, _ := status("/proc/" + strconv.Itoa(pid)); state == "" || state == "T" || state == "Z" {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// status returns zero values for a process that has gone.
func status(dir string) (state string, parent int) {
	stat, _ := os.ReadFile(dir + "/stat")
	afterName := stat[strings.LastIndexByte(string(stat), ')')+1:]
	_, _ = fmt.Sscan(string(afterName), &state, &parent)
	return state, parent
}
