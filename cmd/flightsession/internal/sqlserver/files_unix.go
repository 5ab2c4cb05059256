//go:build unix

package sqlserver

import "syscall"

// maxOpenFiles returns the process's limit of file descriptors, or 0 if it is unknown.
func maxOpenFiles() uint64 {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 0
	}
	return uint64(limit.Cur) //nolint:unconvert // It is signed on some systems.
}
