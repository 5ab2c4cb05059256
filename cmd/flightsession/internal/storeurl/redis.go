package storeurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/redisstore"
)

const topologyRefresh = 2 * time.Second

func openRedis(ctx context.Context, rawURL string, toWrite bool) (session.Store, func(), error) {
	option, err := valkey.ParseURL(rawURL)
	if errors.As(err, new(*url.Error)) {
		return nil, nil, errors.New("the URL has a character that must be percent-encoded")
	}
	if err != nil {
		return nil, nil, err
	}
	option.DisableCache = true // Nothing is cached, and not every server offers tracking.

	// The client would otherwise never recover from one piece of news of a
	// failover that it missed, and be slow to leave a primary that has stalled.
	option.ClusterOption.ShardsRefreshInterval = topologyRefresh
	option.Sentinel.TopologyRefreshInterval = topologyRefresh

	var client valkey.Client
	if option.Sentinel.MasterSet == "" {
		client, err = dialRedis(ctx, option)
	} else {
		client, err = dialSentinel(ctx, option, split(rawURL).query)
	}
	if err != nil {
		return nil, nil, err
	}
	store, err := redisstore.New(client, redisstore.Config{})
	if err == nil {
		err = checkRedis(ctx, store, toWrite)
	}
	if err != nil {
		go client.Close()
		return nil, nil, err
	}
	return store, client.Close, nil
}

func checkRedis(ctx context.Context, store *redisstore.Store, toWrite bool) error {
	if toWrite {
		return store.Check(ctx)
	}
	// A count needs every primary, and the right to run scripts that read.
	if _, err := store.Count(ctx); err != nil {
		return cmp.Or(store.Check(ctx), err) // Check is better at naming the cause.
	}
	return nil
}

// dialSentinel connects through the Sentinels that option names. The URL's user
// and TLS are meant for the primary, and a Sentinel often has neither. So unless
// the query gives a Sentinel's password, each is added only if the Sentinels
// turn the client away without it. Under TLS no password is sent in the clear.
func dialSentinel(ctx context.Context, option valkey.ClientOption, query string) (valkey.Client, error) {
	parameters, _ := url.ParseQuery(query)
	sentinel := &option.Sentinel
	sentinel.Username, sentinel.Password = parameters.Get("sentinel_username"), parameters.Get("sentinel_password")
	for {
		if sentinel.Password != "" {
			sentinel.TLSConfig = option.TLSConfig
		}
		client, err := dialRedis(ctx, option)
		_, refused := valkey.IsValkeyErr(err)
		switch {
		case err == nil:
			return client, nil
		case !refused && sentinel.TLSConfig != option.TLSConfig:
			sentinel.TLSConfig = option.TLSConfig
		case strings.Contains(err.Error(), "NOAUTH") && sentinel.Password == "" && option.Password != "":
			sentinel.Username, sentinel.Password = option.Username, option.Password
		case valkey.IsValkeyNil(err) || strings.Contains(err.Error(), "No such master"):
			return nil, fmt.Errorf("the Sentinels do not know the master_set %q", sentinel.MasterSet)
		case refused:
			return nil, fmt.Errorf("%w (the primary gets the URL's password, and a Sentinel gets sentinel_password if that is given)", err)
		default:
			return nil, err
		}
	}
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
