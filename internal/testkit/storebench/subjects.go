package main

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/pgstore"
	"github.com/flightsession/flightsession/session/redisstore"
)

type subject struct {
	name  string
	store session.Store
	// bare, called once the store is full, returns the driver's cheapest read:
	// it has no timeout, and decodes nothing.
	bare func() read
}

func openRedis(p *program) subject {
	client, err := valkey.NewClient(valkey.MustParseURL(testserver.Redis(p).URL))
	testserver.Must(p, err)
	p.Cleanup(client.Close)
	store, err := redisstore.New(client, redisstore.Config{})
	testserver.Must(p, err)
	return subject{"redis", store, func() read {
		ctx := context.Background()
		keys, err := client.Do(ctx, client.B().Keys().Pattern("*:r:*").Build()).AsStrSlice()
		testserver.Must(p, err)
		return func(i int) error { return client.Do(ctx, client.B().Get().Key(keys[i]).Build()).Error() }
	}}
}

func openPostgres(p *program) subject {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, testserver.Postgres(p).URL)
	testserver.Must(p, err)
	p.Cleanup(pool.Close)
	store, err := pgstore.New(ctx, pool, pgstore.Config{})
	testserver.Must(p, err)
	p.Cleanup(store.Close)
	return subject{"postgres", store, func() read {
		keys, _, err := store.List(ctx, "", "", sessions)
		testserver.Must(p, err)
		return func(i int) error {
			var data []byte
			return pool.QueryRow(ctx, "SELECT data FROM flightsession_v1 WHERE key = $1", keys[i]).Scan(&data)
		}
	}}
}
