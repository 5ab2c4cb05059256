package replicas

import (
	"bytes"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

// With a store each, only one replica knows a session. So this shows that the
// proxy in the other tests spreads the calls of a single connection.
func TestProxyTakesReplicasInTurn(t *testing.T) {
	first := startSession(t, newFleet(t, "memory").proxy)
	c := first.copyTo(first.addr)
	var got []codes.Code
	for range 6 {
		got = append(got, status.Code(c.has("app.name", "first")))
		restoreCookies(t, c, first)
	}
	if want := slices.Repeat([]codes.Code{codes.NotFound, codes.NotFound, codes.OK}, 2); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func restoreCookies(t *testing.T, to, from *client) {
	var saved bytes.Buffer
	must(t, from.jar.Save(&saved))
	must(t, to.jar.Load(&saved))
}

func TestNoUpdateIsLostWhileReplicasAreKilled(t *testing.T) {
	const clients, updates, kills = 64, 10_000, 8
	onEachStore(t, func(t *testing.T, store *testserver.Store) {
		f := newFleet(t, store.URL)
		run := &loadRun{start: time.Now()}
		var workers []*worker
		for range clients / clientsPerSession {
			owner := startSession(t, f.proxy)
			for i := range clientsPerSession {
				workers = append(workers, &worker{loadRun: run, client: owner.copyTo(f.proxy), index: i})
			}
		}

		work := make(chan struct{})
		group, ctx := errgroup.WithContext(t.Context())
		for _, w := range workers {
			group.Go(func() error {
				for range work {
					if err := w.updateAndRead(); err != nil {
						return err
					}
				}
				return nil
			})
		}
		for n, period := 0, updates/kills; n < updates && ctx.Err() == nil; n++ {
			switch victim := f.replicas[n/period%len(f.replicas)]; n % period {
			case period / 4:
				victim.Kill()
			case period * 3 / 4:
				victim.Start()
			}
			select {
			case work <- struct{}{}:
			case <-ctx.Done():
			}
		}
		close(work)
		must(t, group.Wait())

		acknowledged := 0
		for sharers := range slices.Chunk(workers, clientsPerSession) {
			final, err := sharers[0].read()
			must(t, err)
			var history []porcupine.Operation
			for _, w := range sharers {
				history = append(history, w.history...)
				acknowledged += w.acknowledged
				// A failed update may land after the one that followed it.
				if got := final[w.index]; got != w.last && !slices.Contains(w.failed, got) {
					t.Errorf("a client's option ends as %q, but its last acknowledged update was %q", got, w.last)
				}
			}
			if result := checkHistory(history); result != porcupine.Ok {
				t.Errorf("a session's history of %d operations is %v", len(history), result)
			}
		}
		t.Logf("%d updates acknowledged; %d kills broke %d calls", acknowledged, kills, run.failures.Load())
		if acknowledged != updates || run.failures.Load() == 0 {
			t.Errorf("want %d updates, and kills that break some calls", updates)
		}
	})
}

type loadRun struct {
	start            time.Time
	values, failures atomic.Int64
}

func (r *loadRun) now() int64 { return int64(time.Since(r.start)) }

// tolerate returns nil for what the proxy answers when a replica dies. Neither
// contention nor a lost session may reach a client.
func (r *loadRun) tolerate(err error) error {
	switch status.Code(err) {
	case codes.Unavailable, codes.Internal, codes.Canceled:
		if r.failures.Add(1) < 5000 {
			return nil
		}
	}
	return err
}

// A worker is one client of a shared session, with what it has done.
type worker struct {
	*loadRun
	client *client
	index  int

	history      []porcupine.Operation
	acknowledged int
	last         string
	failed       []string
}

var optionNames = view{"app.a", "app.b", "app.c", "app.d", "app.shared"}

// updateAndRead makes one acknowledged update, and reads the session back
// before its next can hide a loss.
func (w *worker) updateAndRead() error {
	for {
		value := fmt.Sprint(w.values.Add(1))
		op := porcupine.Operation{Input: update{w.index, value}, Call: w.now(), Return: unanswered}
		err := w.client.set(value, optionNames[w.index], optionNames[clientsPerSession])
		if err == nil {
			op.Return = w.now()
			w.history, w.last = append(w.history, op), value
			w.acknowledged++
			_, err := w.read()
			return err
		}
		w.history, w.failed = append(w.history, op), append(w.failed, value)
		if err := w.tolerate(err); err != nil {
			return err
		}
	}
}

func (w *worker) read() (v view, err error) {
	for {
		call := w.now()
		options, err := w.client.options()
		if err == nil {
			for i, name := range optionNames {
				v[i] = options[name].GetStringValue()
			}
			w.history = append(w.history, porcupine.Operation{Output: v, Call: call, Return: w.now()})
			return v, nil
		}
		if err := w.tolerate(err); err != nil {
			return v, err
		}
	}
}
