// Package spool holds results between the statement that writes them and the
// DoGet that reads them: in memory while they are short, and otherwise in
// temporary files that only this process's user can read.
package spool

import (
	"fmt"
	"os"
	"sync"
)

// maxFiles keeps the spool from taking all of the process's file descriptors.
const maxFiles = 512

// A Spool caps the bytes that are in files. It is safe for concurrent use.
type Spool struct {
	MaxResult, MaxTotal int64

	mu    sync.Mutex
	bytes int64
	files int
	kept  map[string]*kept
}

// A LimitError says which limit a result has reached.
type LimitError struct{ what string }

func (e *LimitError) Error() string { return e.what }

// A file is the part of one result that is on disk. Its zero value, with a spool, is empty.
type file struct {
	spool *Spool
	f     *os.File
	size  int64
}

// append adds p to the file, or fails and adds nothing.
func (f *file) append(p []byte) (err error) {
	s, opens := f.spool, 0
	if f.size+int64(len(p)) > s.MaxResult {
		return &LimitError{fmt.Sprintf("one result may take %d bytes of the server's spool", s.MaxResult)}
	}
	if f.f == nil {
		opens = 1
	}
	if !s.reserve(int64(len(p)), opens) && (!s.dropRead() || !s.reserve(int64(len(p)), opens)) {
		return &LimitError{fmt.Sprintf("the server's spool is full, at %d bytes or %d results", s.MaxTotal, maxFiles)}
	}
	if f.f == nil {
		if f.f, err = os.CreateTemp("", "flightsession-result-"); err != nil {
			s.reserve(-int64(len(p)), -opens)
			return err
		}
		_ = os.Remove(f.f.Name()) // With no name it vanishes if the process dies. Windows refuses until it is closed.
	}
	if _, err = f.f.WriteAt(p, f.size); err != nil {
		s.reserve(-int64(len(p)), 0)
		return err
	}
	f.size += int64(len(p))
	return nil
}

// clear frees the file, and leaves it empty.
func (f *file) clear() {
	if f.f != nil {
		_ = f.f.Close()
		_ = os.Remove(f.f.Name())
		f.spool.reserve(-f.size, -1)
		f.f, f.size = nil, 0
	}
}

func (s *Spool) reserve(bytes int64, files int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes+bytes > s.MaxTotal || s.files+files > maxFiles {
		return false
	}
	s.bytes, s.files = s.bytes+bytes, s.files+files
	return true
}

// isHalfFull reports whether the rest of the spool should be left to results that cannot wait for their readers.
func (s *Spool) isHalfFull() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes >= s.MaxTotal/2 || s.files >= maxFiles/2
}

// Bytes returns how many are in files.
func (s *Spool) Bytes() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes
}
