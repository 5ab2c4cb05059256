//go:build !unix

package sqlserver

import "math"

// maxOpenFiles returns the process's limit of file descriptors, which only Unix has.
func maxOpenFiles() uint64 { return math.MaxUint64 }
