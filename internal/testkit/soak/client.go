package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/flightsession/flightsession/middleware"
)

// A tally counts what the clients have done.
type tally struct{ created, used, cancelled, abandoned, closed atomic.Int64 }

func (t *tally) String() string {
	return fmt.Sprintf("created %d  used %d  cancelled %d  abandoned %d  closed %d",
		t.created.Load(), t.used.Load(), t.cancelled.Load(), t.abandoned.Load(), t.closed.Load())
}

func (t *tally) complete() error {
	if min(t.used.Load(), t.cancelled.Load(), t.abandoned.Load(), t.closed.Load()) == 0 {
		return fmt.Errorf("the run was too short to do everything: %v", t)
	}
	return nil
}

type client struct {
	flight.Client
	jar    middleware.Jar
	random *rand.Rand
	done   *tally
}

// runClient goes through sessions on one connection until ctx ends.
func runClient(ctx context.Context, address string, seed uint64, idle time.Duration, done *tally) (err error) {
	c := &client{random: rand.New(rand.NewPCG(seed, 0)), done: done}
	c.Client, err = flight.NewClientWithMiddleware(address, nil, []flight.ClientMiddleware{c.jar.Client()},
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer c.Close()
	for {
		start := time.Now()
		switch err := c.oneSession(ctx); {
		case ctx.Err() != nil:
			return nil
		case middleware.IsSessionLost(err) && time.Since(start) >= idle:
			c.jar.Reset() // The machine stalled, and the session did expire.
		case err != nil:
			return err
		}
	}
}

func (c *client) oneSession(ctx context.Context) error {
	want, err := c.set(ctx)
	c.done.created.Add(1)
	for steps := c.random.IntN(12); steps > 0 && err == nil; steps-- {
		switch c.random.IntN(4) {
		case 0:
			want, err = c.set(ctx)
		case 1:
			err = c.cancelStream(ctx)
		default:
			err = c.use(ctx, want)
		}
	}
	if err != nil {
		return err
	}
	if c.random.IntN(2) == 0 {
		c.jar.Reset()
		c.done.abandoned.Add(1)
		return nil
	}
	c.done.closed.Add(1)
	_, err = c.CloseSession(ctx, new(flight.CloseSessionRequest))
	return err
}

func (c *client) set(ctx context.Context) (string, error) {
	value := strconv.Itoa(c.random.Int())
	options, err := flight.NewSessionOptionValues(map[string]any{option: value})
	if err == nil {
		_, err = c.SetSessionOptions(ctx, &flight.SetSessionOptionsRequest{SessionOptions: options})
	}
	return value, err
}

func (c *client) use(ctx context.Context, want string) error {
	c.done.used.Add(1)
	info, err := c.GetFlightInfo(ctx, new(flight.FlightDescriptor))
	if got := string(info.GetAppMetadata()); err == nil && got != want {
		return fmt.Errorf("the option was set to %q, and read as %q", want, got)
	}
	return err
}

// cancelStream cancels a DoGet, either at once or after its first message.
func (c *client) cancelStream(ctx context.Context) error {
	c.done.cancelled.Add(1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.DoGet(ctx, new(flight.Ticket))
	if err == nil && c.random.IntN(2) == 0 {
		_, err = stream.Recv()
	}
	return err
}
