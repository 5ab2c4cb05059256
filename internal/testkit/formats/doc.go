// Package formats tests that frozen vectors of every stored format still open,
// and that they and today's output are what docs/protocol.md says.
//
// The vectors under testdata must never change. A new format gets a new directory.
package formats
