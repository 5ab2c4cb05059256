// Command driver is a small driver for "flightsession check-client".
// It drives Arrow's Go client with this library's jar.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/flightsession/flightsession/middleware"
)

var client *flightsql.Client

func main() {
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		if answer, err := execute(context.Background(), strings.Split(in.Text(), "\t")); err != nil {
			fmt.Printf("error\t%q\n", err) // Quoting keeps it on one line.
		} else {
			fmt.Printf("ok\t%s\n", answer)
		}
	}
}

func execute(ctx context.Context, words []string) (answer string, err error) {
	switch words[0] {
	case "connect":
		_, address, _ := strings.Cut(words[1], "://")
		jar := new(middleware.Jar).Client() // Put the jar that you are testing here.
		client, err = flightsql.NewClient(address, nil, []flight.ClientMiddleware{jar}, grpc.WithTransportCredentials(insecure.NewCredentials()))
	case "set": // The checks set only strings.
		options, _ := flight.NewSessionOptionValues(map[string]any{words[1]: strings.TrimPrefix(words[2], "string:")})
		_, err = client.SetSessionOptions(ctx, &flight.SetSessionOptionsRequest{SessionOptions: options})
	case "query":
		return query(ctx, words[1])
	case "close":
		_, err = client.CloseSession(ctx, &flight.CloseSessionRequest{})
	default:
		err = errors.New("unknown command")
	}
	return "", err
}

func query(ctx context.Context, sql string) (string, error) {
	info, err := client.Execute(ctx, sql)
	if err != nil {
		return "", err
	}
	reader, err := client.DoGet(ctx, info.Endpoint[0].Ticket) // The checks' results have one endpoint.
	if err != nil {
		return "", err
	}
	defer reader.Release()
	var values []string
	for reader.Next() {
		for i := range int(reader.Record().NumRows()) {
			values = append(values, reader.Record().Column(0).ValueStr(i))
		}
	}
	return strings.Join(values, ","), reader.Err()
}
