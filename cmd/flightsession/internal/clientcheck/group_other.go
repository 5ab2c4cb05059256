//go:build !unix

package clientcheck

import (
	"os"
	"os/exec"
)

// Without process groups, only the driver's own process can be ended.

func startInOwnGroup(*exec.Cmd) {}

func killGroup(leader *os.Process) {
	_ = leader.Kill() // It fails only if the process has ended.
}
