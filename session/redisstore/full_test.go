package redisstore_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/internal/testkit/sessioncall"
	"github.com/flightsession/flightsession/internal/testkit/storefaults"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/redisstore"
)

func TestSessionInUseLivesOnAFullServer(t *testing.T) {
	t.Parallel()
	const idle = 3 * time.Second
	server := testserver.Redis(t)
	store := openWith(t, valkey.MustParseURL(server.URL), redisstore.Config{})
	replica := storefaults.NewReplica(t, store, session.Config{IdleTimeout: idle, MaxSessions: 10})
	client, id := replica.Start(t)
	command(t, server, 0, "CONFIG", "SET", "maxmemory", "1")

	for end := time.Now().Add(2 * idle); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		_, err := sessioncall.Get(client, replica.Intercept)
		must(t, err)
	}
	must(t, store.Check(t.Context()))

	grow := func(s *session.State) error {
		s.SetOption("large", session.NewValue(strings.Repeat("x", 100)))
		return nil
	}
	_, growErr := sessioncall.Start(client, replica.Intercept, grow)
	_, startErr := sessioncall.Start(t.Context(), replica.Intercept, grow)
	if !errors.Is(growErr, session.ErrUnavailable) || !errors.Is(startErr, session.ErrUnavailable) {
		t.Errorf("growing a session returned %v, and starting one %v", growErr, startErr)
	}
	replica.Kill(t, id)
	if _, err := sessioncall.Get(client, replica.Intercept); !errors.Is(err, session.ErrLost) {
		t.Errorf("a call after the kill returned %v", err)
	}
}
