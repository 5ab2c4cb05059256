package integration_test

import (
	"context"
	"fmt"
	"log"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	sessionsql "github.com/flightsession/flightsession/flightsql"
	"github.com/flightsession/flightsession/integration"
	"github.com/flightsession/flightsession/session"
)

func ExampleCheck() {
	manager, err := session.NewStateful(session.NewMemoryStore(), session.Config{})
	if err != nil {
		log.Fatal(err)
	}
	sessions, err := sessionsql.Server(manager, sessionsql.Config{})
	if err != nil {
		log.Fatal(err)
	}
	server := flight.NewServerWithMiddleware([]flight.ServerMiddleware{sessions})
	server.RegisterFlightService(new(flight.BaseFlightServer))
	if err := server.Init("127.0.0.1:0"); err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve() }()
	defer server.Shutdown()

	conn, err := grpc.NewClient(server.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	results, err := integration.Check(context.Background(), conn, integration.Config{OptionPrefix: "app."})
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range results {
		if r.Status != integration.Pass {
			fmt.Printf("%s %s: %s\n", r.Status, r.Name, r.Detail)
		}
	}

	// Output:
	// skip option-errors: the server refused nothing
	// skip cookie-quoted: no cookie has Max-Age, so no client quotes one
	// skip malformed-cookie: malformed cookies were not allowed
}
