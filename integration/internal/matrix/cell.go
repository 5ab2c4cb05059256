package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"
)

// cellTimeout bounds one attempt at a cell.
const cellTimeout = 2 * time.Minute

// A cell is one peer in one setting.
type cell struct {
	peer, mode string
	needs      []string // arguments of install-peer.sh
	// stockGoJar is set if the peer has the jar that now and then drops a cookie.
	// The cell's servers are then watched, and a drop earns another attempt.
	stockGoJar bool
	// meaning says what a pass shows, if that is not that the peer works.
	meaning string
	run     func(*trial)
}

// maxAttempts bounds the attempts at a cell whose peer drops a cookie in each.
const maxAttempts = 3

type outcome string

const (
	pass   outcome = "pass"
	fail   outcome = "fail"
	notRun outcome = "not run"
)

type result struct {
	peer, mode string
	outcome    outcome
	reason     string // why it did not run, or what its pass means
}

func (r result) String() string {
	line := fmt.Sprintf("interop %s %s %s", r.peer, r.mode, r.outcome)
	if r.reason != "" {
		line += " (" + r.reason + ")"
	}
	return line
}

func (c cell) evaluate(ctx context.Context, missing map[string]string) result {
	for _, name := range c.needs {
		if reason, ok := missing[name]; ok {
			return result{c.peer, c.mode, notRun, reason}
		}
	}
	for i := 1; i <= maxAttempts && ctx.Err() == nil; i++ {
		var watches cookieWatches
		if c.stockGoJar {
			watches = cookieWatches{}
		}
		err := attempt(ctx, func(t *trial) {
			t.watches = watches
			c.run(t)
		})
		if err == nil {
			return result{c.peer, c.mode, pass, c.meaning}
		}
		if !watches.sawDrop() {
			log.Printf("%s %s: %v", c.peer, c.mode, err)
			break
		}
		log.Printf("%s %s, attempt %d of %d: the jar dropped a cookie, and so: %v", c.peer, c.mode, i, maxAttempts, err)
	}
	return result{c.peer, c.mode, fail, ""}
}

// A trial is one attempt at a cell. Like a test, it stops at its first failure.
type trial struct {
	ctx      context.Context
	dir      string // for temporary files
	cleanups []func()
	logs     []string             // files with the standard error of its programs
	watches  cookieWatches        // nil unless the peer has the stock Go jar
	servers  map[string]*exec.Cmd // by address
}

type failure struct{ error }

func (t *trial) failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func (t *trial) must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func (t *trial) cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

// attempt runs f, then ends all that f started.
func attempt(ctx context.Context, f func(*trial)) (err error) {
	dir, err := os.MkdirTemp("", "interop")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(ctx, cellTimeout)
	t := &trial{ctx: ctx, dir: dir, servers: map[string]*exec.Cmd{}}
	defer func() {
		cancel()
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
		switch r := recover().(type) {
		case nil:
		case failure:
			err = fmt.Errorf("%w%s", r.error, t.logTails())
		default:
			panic(r)
		}
	}()
	f(t)
	return nil
}
