package sqlserver

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// hastyPut answers a DoPut without reading it.
type hastyPut struct{ flight.BaseFlightServer }

func (*hastyPut) DoPut(stream flight.FlightService_DoPutServer) error {
	return stream.Send(new(flight.PutResult))
}

func TestDoPutWaitsForAClientThatIsStillSending(t *testing.T) {
	server := flight.NewServerWithMiddleware([]flight.ServerMiddleware{awaitHalfClose()})
	server.RegisterFlightService(new(hastyPut))
	if err := server.Init("127.0.0.1:0"); err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve() }()
	defer server.Shutdown()
	client, err := flight.NewClientWithMiddleware(server.Addr().String(), nil, nil, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	start := time.Now()
	stream, err := client.DoPut(t.Context())
	if err == nil {
		_, err = stream.Recv()
	}
	if err != nil {
		t.Fatal(err)
	}
	// The client never finishes, so the call ends well, but only when the wait is over.
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) || time.Since(start) < time.Second {
		t.Errorf("the call ended with %v after %v", err, time.Since(start))
	}
}
