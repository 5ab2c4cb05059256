package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlserver"
	"github.com/flightsession/flightsession/middleware"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Run SQL through a session in each mode, showing the cookies and the rows",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
			defer cancel()
			out := cmd.OutOrStdout()
			fmt.Fprintln(out, "-> is a cookie that the client sent, and <- one that the server set. Values are cut short.")
			for _, mode := range []string{"stateful", "stateless"} {
				if err := runDemo(ctx, out, mode); err != nil {
					return fmt.Errorf("%s demo: %w", mode, err)
				}
			}
			return nil
		},
	}
}

func runDemo(ctx context.Context, out io.Writer, mode string) (err error) {
	server, err := sqlserver.New(sqlserver.Config{Stateless: mode == "stateless"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Shutdown(time.Second)) }()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go server.Serve(listener) //nolint:errcheck // The client's calls would fail too.
	fmt.Fprintf(out, "\n== %s sessions, on %s ==\n", mode, listener.Addr())

	var first, second demoClient
	for _, c := range []*demoClient{&first, &second} {
		if err := c.connect(ctx, out, listener.Addr().String()); err != nil {
			return err
		}
		defer c.client.Close()
	}
	const orders = "SELECT * FROM orders"
	first.set(map[string]any{"catalog": "sales", "max_rows": int64(3)})
	first.query(orders)
	first.set(map[string]any{"catalog": "archive"})
	first.query(orders)
	first.update("CREATE TEMP TABLE large AS SELECT item, amount FROM orders WHERE amount > 140")
	first.query("SELECT * FROM large")
	if first.err == nil {
		second.expectFailure("SELECT * FROM large")
	}
	first.closeSession()
	return errors.Join(first.err, second.err)
}

// A demoClient narrates its calls. After one fails, it skips the rest.
type demoClient struct {
	ctx    context.Context
	out    io.Writer
	client *flightsql.Client
	wire   cookieTap
	err    error
}

func (c *demoClient) connect(ctx context.Context, out io.Writer, address string) (err error) {
	c.ctx, c.out = ctx, out
	c.client, err = flightsql.NewClient(address, nil, []flight.ClientMiddleware{new(middleware.Jar).Client()},
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStatsHandler(&c.wire))
	return err
}

func (c *demoClient) step(title string, call func(result io.Writer) error) {
	if c.err != nil {
		return
	}
	var result strings.Builder
	c.err = call(&result)
	fmt.Fprintf(c.out, "\n%s\n%s%s", title, c.wire.drain(), result.String())
}

func (c *demoClient) set(options map[string]any) {
	c.step("SetSessionOptions "+strings.TrimPrefix(fmt.Sprint(options), "map"), func(io.Writer) error {
		values, err := flight.NewSessionOptionValues(options)
		if err != nil {
			return err
		}
		result, err := c.client.SetSessionOptions(c.ctx, &flight.SetSessionOptionsRequest{SessionOptions: values})
		if len(result.GetErrors()) > 0 {
			return fmt.Errorf("options were refused: %v", result.GetErrors())
		}
		return err
	})
}

func (c *demoClient) update(sql string) {
	c.step(sql, func(io.Writer) error {
		_, err := c.client.ExecuteUpdate(c.ctx, sql)
		return err
	})
}

func (c *demoClient) query(sql string) {
	c.step(sql, func(result io.Writer) error {
		info, err := c.client.Execute(c.ctx, sql)
		if err != nil {
			return err
		}
		reader, err := c.client.DoGet(c.ctx, info.Endpoint[0].Ticket)
		if err != nil {
			return err
		}
		defer reader.Release()
		table := tabwriter.NewWriter(result, 0, 0, 2, ' ', 0)
		for _, field := range reader.Schema().Fields() {
			fmt.Fprint(table, "\t", field.Name)
		}
		fmt.Fprintln(table)
		for reader.Next() {
			for row := range int(reader.Record().NumRows()) {
				for _, column := range reader.Record().Columns() {
					fmt.Fprint(table, "\t", column.ValueStr(row))
				}
				fmt.Fprintln(table)
			}
		}
		return errors.Join(reader.Err(), table.Flush())
	})
}

func (c *demoClient) expectFailure(sql string) {
	c.step("From another client: "+sql, func(result io.Writer) error {
		_, err := c.client.Execute(c.ctx, sql)
		if err == nil {
			return errors.New("another client saw the session's temp table")
		}
		message := status.Convert(err).Message()
		if !strings.Contains(message, "no such table") {
			return err
		}
		fmt.Fprintln(result, "  refused:", message)
		return nil
	})
}

func (c *demoClient) closeSession() {
	c.step("CloseSession", func(result io.Writer) error {
		closed, err := c.client.CloseSession(c.ctx, &flight.CloseSessionRequest{})
		if err == nil {
			fmt.Fprintln(result, " ", closed.GetStatus())
		}
		return err
	})
}

// A cookieTap notes the cookies that gRPC writes and reads, below any interceptor.
type cookieTap struct {
	mu    sync.Mutex
	lines []string
}

func (t *cookieTap) HandleRPC(_ context.Context, event stats.RPCStats) {
	switch event := event.(type) {
	case *stats.OutHeader:
		t.note("-> cookie", event.Header["cookie"])
	case *stats.InHeader:
		t.note("<- set-cookie", event.Header["set-cookie"])
	}
}

func (t *cookieTap) note(label string, cookies []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, cookie := range cookies {
		// A whole token is a credential.
		if name, value, _ := strings.Cut(cookie, "="); len(value) > 18 {
			cookie = fmt.Sprintf("%s=%s… (%d bytes)", name, value[:18], len(value))
		}
		if line := "  " + label + ": " + cookie + "\n"; len(t.lines) == 0 || t.lines[len(t.lines)-1] != line {
			t.lines = append(t.lines, line)
		}
	}
}

func (t *cookieTap) drain() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.Join(t.lines, "")
	t.lines = nil
	return text
}

func (*cookieTap) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*cookieTap) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*cookieTap) HandleConn(context.Context, stats.ConnStats)                       {}
