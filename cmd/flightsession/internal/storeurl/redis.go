package storeurl

import (
	"context"
	"errors"
	"net/url"

	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/redisstore"
)

func openRedis(ctx context.Context, rawURL string) (session.Store, func(), error) {
	option, err := valkey.ParseURL(rawURL)
	if _, quotesURL := errors.AsType[*url.Error](err); quotesURL {
		return nil, nil, errors.New("the URL has a character that must be percent-encoded")
	}
	if err != nil {
		return nil, nil, err
	}
	option.DisableCache = true // Nothing is cached, and not every server offers tracking.

	client, err := dialRedis(ctx, option)
	if err != nil {
		return nil, nil, err
	}
	store, err := redisstore.New(client, redisstore.Config{})
	if err == nil {
		// A count needs every primary, and the right to run scripts.
		_, err = store.Count(ctx)
	}
	if err != nil {
		go client.Close()
		return nil, nil, err
	}
	return store, client.Close, nil
}

// dialRedis is valkey.NewClient, which takes no context, with one.
func dialRedis(ctx context.Context, option valkey.ClientOption) (valkey.Client, error) {
	type result struct {
		client valkey.Client
		err    error
	}
	dialed := make(chan result)
	go func() {
		client, err := valkey.NewClient(option)
		select {
		case dialed <- result{client, err}:
		case <-ctx.Done():
			if err == nil {
				client.Close()
			}
		}
	}()
	select {
	case r := <-dialed:
		return r.client, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
