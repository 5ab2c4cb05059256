package flightsql

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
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
		for dropSome(stream, message) == nil {
		}
	}()
	select {
	case <-finished:
	case <-time.After(putPatience):
	}
}

// dropSome drops the next part of a request. It reads plain bytes from gRPC's own stream
// if it can, because a RecvMsg that fails, as on a message over the size limit, writes
// the call's status itself, in place of the handler's answer.
func dropSome(stream grpc.ServerStream, message protoreflect.Name) error {
	if transport, ok := grpc.ServerTransportStreamFromContext(stream.Context()).(byteReader); ok {
		data, err := transport.Read(64 << 10)
		data.Free()
		return err
	}
	data, err := flightmsg.New(message)
	if err != nil {
		return err
	}
	return stream.RecvMsg(data)
}

type byteReader interface {
	Read(n int) (mem.BufferSlice, error)
}
