package jar

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// send calls start with the cookies in its context. If some are Secure and the
// connection proves to have no TLS, it starts again without those.
func send(ctx context.Context, o *outgoing, opts []grpc.CallOption, start func(context.Context, []grpc.CallOption) error) error {
	if !o.hasSecure {
		return start(withCookies(ctx, o.all), opts)
	}
	guard := newTLSGuard(opts)
	err := start(withCookies(ctx, o.all), append(slices.Clip(opts), grpc.PerRPCCredentials(guard)))
	switch {
	case !guard.refused.Load():
		return err
	case o.secureSession:
		return errPlaintext
	}
	return start(withCookies(ctx, o.insecure), opts)
}

// withCookies adds cookies to the outgoing metadata. They replace any of the
// same name, which are stale if ctx came from an earlier call.
func withCookies(ctx context.Context, cookies metadata.MD) context.Context {
	if cookies == nil {
		return ctx
	}
	md, ok := metadata.FromOutgoingContext(ctx) // a copy
	if !ok {
		return metadata.NewOutgoingContext(ctx, cookies)
	}
	ours := cookies["cookie"]
	if theirs := md["cookie"]; len(theirs) > 0 {
		ours = append(cookiesBesides(theirs, ours), ours...)
	}
	md["cookie"] = ours
	return metadata.NewOutgoingContext(ctx, md)
}

// cookiesBesides returns each name=value in headers whose name is not in ours.
func cookiesBesides(headers, ours []string) (pairs []string) {
	for pair := range strings.SplitSeq(strings.Join(headers, ";"), ";") {
		pair = strings.TrimSpace(pair)
		name, _, _ := strings.Cut(pair, "=")
		if pair != "" && !slices.ContainsFunc(ours, func(our string) bool { return strings.HasPrefix(our, name+"=") }) {
			pairs = append(pairs, pair)
		}
	}
	return pairs
}
