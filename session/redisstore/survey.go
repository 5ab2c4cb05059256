package redisstore

import (
	"context"
	"slices"
	"strconv"
	"sync"
)

// A survey puts a write in the queue for room, and then counts the records. It
// reads all 32 shards, so the writes of one Store share surveys: those that
// arrive while one runs go together in the next.

// maxSurveyed bounds the work of one script, which blocks its server.
const maxSurveyed = 256

// A standing is what a survey tells one write.
type standing struct {
	ahead  tally // in the queue
	stored tally
	// unpruned means that stored.owned may include expired records, and that
	// the next survey will include fewer.
	unpruned bool
}

type tally struct{ all, owned int }

// An applicant is a write that waits for a survey.
type applicant struct {
	ctx   context.Context
	entry string
	owner string // empty if its records need no counting

	done chan struct{} // closed once the fields below are set
	standing
	err error
}

// A waitingRoom holds the applicants for the next survey.
type waitingRoom struct {
	mu         sync.Mutex
	applicants []*applicant
	served     bool // a goroutine is running surveys
}

// enter adds a, and reports whether the caller must start running surveys.
func (w *waitingRoom) enter(a *applicant) (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.applicants = append(w.applicants, a)
	first, w.served = !w.served, true
	return first
}

// next takes the applicants for one survey. If there are none, the caller must
// stop running surveys.
func (w *waitingRoom) next() (batch []*applicant) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.applicants) > 0 && len(batch) < maxSurveyed {
		if a := w.applicants[0]; a.ctx.Err() == nil {
			batch = append(batch, a)
		}
		w.applicants = w.applicants[1:]
	}
	if len(batch) == 0 {
		w.applicants, w.served = nil, false
	}
	return batch
}

// awaitSurvey returns the standing of entry, from a survey that starts after
// this call does.
func (s *Store) awaitSurvey(ctx context.Context, entry, owner string) (standing, error) {
	a := &applicant{ctx: ctx, entry: entry, owner: owner, done: make(chan struct{})}
	if s.waiting.enter(a) {
		go func() {
			for batch := s.waiting.next(); batch != nil; batch = s.waiting.next() {
				s.serve(batch)
			}
		}()
	}
	select {
	case <-a.done:
		return a.standing, a.err
	case <-ctx.Done():
		return standing{}, ctx.Err()
	}
}

// serve runs one survey, for as long as any of its applicants waits.
func (s *Store) serve(batch []*applicant) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel()
		for _, a := range batch {
			select {
			case <-a.ctx.Done():
			case <-ctx.Done():
			}
		}
	}()
	err := s.survey(ctx, batch)
	var abandoned []string
	for _, a := range batch {
		if a.ctx.Err() != nil {
			// It may have left the queue before the survey put it there.
			abandoned = append(abandoned, a.entry)
			continue
		}
		a.err = err
		close(a.done)
	}
	if len(abandoned) > 0 {
		go s.leaveQueue(context.Background(), abandoned...)
	}
}

// survey fills in each applicant's standing.
func (s *Store) survey(ctx context.Context, batch []*applicant) error {
	join := call{[]string{s.layout.queue}, []string{strconv.FormatInt(queueLife.Milliseconds(), 10)}}
	var owners []string
	for _, a := range batch {
		join.args = append(join.args, a.entry)
		if a.owner != "" && !slices.Contains(owners, a.owner) {
			owners = append(owners, a.owner)
		}
	}
	reply, err := s.run(ctx, queueScript, join)
	if err != nil {
		return err
	}
	ahead, err := parseInts(reply, 2*len(batch))
	if err != nil {
		return err
	}
	c, err := s.count(ctx, owners)
	if err != nil {
		return err
	}
	for i, a := range batch {
		a.standing = standing{tally{ahead[2*i], ahead[2*i+1]}, tally{c.all, c.owned[a.owner]}, c.unpruned[a.owner]}
	}
	return nil
}

// A census is the number of owned records, in all and for some owners.
type census struct {
	all      int
	owned    map[string]int
	unpruned map[string]bool
}

// count adds up the shards.
func (s *Store) count(ctx context.Context, owners []string) (census, error) {
	calls := make([]call, len(s.layout.shards))
	for i, sh := range s.layout.shards {
		calls[i] = call{sh.indexesAnd(), owners}
	}
	replies, err := s.runAll(ctx, countScript, calls)
	if err != nil {
		return census{}, err
	}
	c := census{owned: make(map[string]int), unpruned: make(map[string]bool)}
	for _, reply := range replies {
		numbers, err := parseInts(reply, 2+len(owners))
		if err != nil {
			return census{}, err
		}
		c.all += numbers[0]
		for i, n := range numbers[2:] {
			c.owned[owners[i]] += n
			if n > 0 && numbers[1] != 0 {
				c.unpruned[owners[i]] = true
			}
		}
	}
	return c, nil
}
