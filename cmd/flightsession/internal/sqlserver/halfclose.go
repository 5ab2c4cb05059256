package sqlserver

import (
	"strings"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc"
)

// awaitHalfClose holds back the end of a DoPut until the client has finished
// sending, or for a second. HAProxy cancels a stream whose response ends first,
// so the client would be told that a stored update had failed. And arrow-go's
// client reports a refusal that comes while it is sending as a bare EOF.
func awaitHalfClose() flight.ServerMiddleware {
	return flight.ServerMiddleware{
		Stream: func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			err := handler(srv, stream)
			if !strings.HasSuffix(info.FullMethod, "/DoPut") {
				return err
			}
			drained := make(chan struct{})
			go func() {
				defer close(drained)
				for stream.RecvMsg(new(flight.FlightData)) == nil {
				}
			}()
			select {
			case <-drained:
			case <-time.After(time.Second):
			}
			return err
		},
	}
}
