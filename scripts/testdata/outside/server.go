// Command outside stands for a server that has dependencies of its own.
// scripts/outside.sh builds it without sessions.go, and then with it.
package main

import (
	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/flight/flightsql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/valkey-io/valkey-go"
	_ "go.opentelemetry.io/otel/sdk/log"
	_ "modernc.org/sqlite"
)

var chain []flight.ServerMiddleware

func main() {
	flight.NewServerWithMiddleware(chain).RegisterFlightService(flightsql.NewFlightServer(new(flightsql.BaseServer)))
}
