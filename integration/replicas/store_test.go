package replicas

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/pgstore"
	"github.com/flightsession/flightsession/session/redisstore"
)

// openStore connects to a test's store as a server author would.
func openStore(t *testing.T, url string) session.Store {
	t.Helper()
	if strings.HasPrefix(url, "postgres") {
		pool, err := pgxpool.New(t.Context(), url)
		must(t, err)
		t.Cleanup(pool.Close)
		store, err := pgstore.New(t.Context(), pool, pgstore.Config{})
		must(t, err)
		t.Cleanup(store.Close)
		return store
	}
	option, err := valkey.ParseURL(url)
	must(t, err)
	option.DisableCache = true
	client, err := valkey.NewClient(option)
	must(t, err)
	t.Cleanup(client.Close)
	store, err := redisstore.New(client, redisstore.Config{})
	must(t, err)
	return store
}
