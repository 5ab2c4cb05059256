package redisstore

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Check returns an error that names the cause unless every primary answers,
// is no replica, and lets this user run every command that the store needs. It
// changes nothing, and a server that is full passes. Call it before serving.
func (s *Store) Check(ctx context.Context) error {
	calls := []call{{keys: []string{s.layout.queue}}}
	for _, sh := range s.layout.shards {
		calls = append(calls, call{keys: sh.indexesAnd(sh.record("check"), sh.receipt("check")), args: []string{"commands"}})
	}
	replies, err := s.runAll(ctx, checkScript, calls)
	if err == nil {
		// A server that already has the script has not been asked to run EVAL.
		err = s.eval(ctx, checkScript, calls[0]).Error()
	}
	if err != nil {
		return failure("check", err)
	}
	for _, reply := range replies {
		var refused []string
		for pair := range slices.Chunk(reply, 2) {
			refused = append(refused, pair[0])
		}
		if len(refused) > 0 {
			return failure("check", fmt.Errorf("the server refuses %s, which the store needs: %s", strings.Join(refused, ", "), reply[len(reply)-1]))
		}
	}
	return nil
}
