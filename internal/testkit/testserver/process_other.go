//go:build !linux

package testserver

import (
	"os"
	"os/exec"
	"syscall"
)

// Tests are skipped on these systems before they need any of this; see Find.

func dieWithParent(*exec.Cmd, syscall.Signal) {}
func runAs(*exec.Cmd, int, int)               {}
func freeze(*os.Process, bool)                {}
