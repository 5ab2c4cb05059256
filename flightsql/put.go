package flightsql

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/flightsession/flightsession/internal/flightmsg"
)

// putPatience is how long [Config.FinishPuts] waits for a client to finish sending.
const putPatience = time.Second

// finishRequest reads and drops the messages, of that type, that are left of a
// request whose handler has returned.
func finishRequest(stream grpc.ServerStream, message protoreflect.Name) {
	finished := make(chan struct{})
	go func() { // If it is still reading when the call ends, that ends it too.
		defer close(finished)
		for {
			if data, err := flightmsg.New(message); err != nil || stream.RecvMsg(data) != nil {
				return
			}
		}
	}()
	select {
	case <-finished:
	case <-time.After(putPatience):
	}
}
