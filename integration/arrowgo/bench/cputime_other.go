//go:build !unix

package main

import (
	"errors"
	"time"
)

func cpuTime() time.Duration {
	check(errors.New("the query rows need a Unix system, to read the process's CPU time"))
	return 0
}
