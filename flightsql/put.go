package flightsql

import (
	"time"

	"google.golang.org/grpc"

	"github.com/flightsession/flightsession/internal/flightmsg"
)

// putPatience is how long [Config.FinishPuts] waits for a client to finish sending.
const putPatience = time.Second

// finishPut reads and drops what is left of a DoPut whose handler has returned.
func finishPut(stream grpc.ServerStream) {
	finished := make(chan struct{})
	go func() { // If it is still reading when the call ends, that ends it too.
		defer close(finished)
		for {
			if data, err := flightmsg.New("FlightData"); err != nil || stream.RecvMsg(data) != nil {
				return
			}
		}
	}()
	select {
	case <-finished:
	case <-time.After(putPatience):
	}
}
