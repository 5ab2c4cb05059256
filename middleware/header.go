package middleware

import (
	"context"

	"google.golang.org/grpc/metadata"
)

// requestHeader is metadata.ValueFromIncomingContext without its copy, which
// would be one of a read's two allocations. The caller must not change the result.
func requestHeader(ctx context.Context, name string) []string {
	if md, _ := ctx.Value(metadataKey).(metadata.MD); md[name] != nil {
		return md[name]
	}
	return metadata.ValueFromIncomingContext(ctx, name)
}

// metadataKey is the key under which gRPC looks for a request's metadata in a context.
var metadataKey = func() any {
	recorder := &keyRecorder{Context: context.Background()}
	metadata.FromIncomingContext(recorder)
	return recorder.key
}()

type keyRecorder struct {
	context.Context
	key any
}

func (r *keyRecorder) Value(key any) any {
	r.key = key
	return nil
}
