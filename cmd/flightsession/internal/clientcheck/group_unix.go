//go:build unix

package clientcheck

import (
	"os"
	"os/exec"
	"syscall"
)

// startInOwnGroup lets killGroup reach a driver that runs under a wrapper, such
// as a shell script or "go run".
func startInOwnGroup(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

func killGroup(leader *os.Process) {
	// Each fails only if there is nothing left to kill. The leader may have left its group.
	_ = syscall.Kill(-leader.Pid, syscall.SIGKILL)
	_ = leader.Kill()
}
