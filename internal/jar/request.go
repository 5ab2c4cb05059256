package jar

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// send calls start with the cookies in its context. If some are Secure and the
// connection proves to have no TLS, it starts again without those.
func (j *Jar) send(ctx context.Context, o *outgoing, opts []grpc.CallOption, start func(context.Context, []grpc.CallOption) error) error {
	if !o.hasSecure {
		return start(j.withCookiesAsBefore(ctx, o.all), opts)
	}
	guard := newTLSGuard(opts)
	err := start(j.withCookiesAsBefore(ctx, o.all), append(slices.Clip(opts), grpc.PerRPCCredentials(guard)))
	switch {
	case !guard.refused.Load():
		return err
	case o.secureSession:
		return errPlaintext
	}
	return start(withCookies(ctx, o.insecure), opts)
}

// A cookieContext is a context with cookies, and what it was made from.
type cookieContext struct {
	parent, result context.Context
	cookies        []string
}

// valueContext is the type of context that gRPC's metadata functions return.
var valueContext = reflect.TypeOf(metadata.NewOutgoingContext(context.Background(), nil))

// withCookiesAsBefore is withCookies, except that it reuses its latest result if it
// can. Many clients make every call with one context, and withCookies copies all
// its metadata, which is 4% of what a short query allocates. It keeps no context
// that can end, such as a request's.
func (j *Jar) withCookiesAsBefore(ctx context.Context, cookies metadata.MD) context.Context {
	ours := cookies["cookie"]
	if last := j.lastContext.Load(); last != nil && last.parent == ctx && slices.Equal(last.cookies, ours) {
		return last.result
	}
	if len(ours) == 0 || ctx.Done() != nil || reflect.TypeOf(ctx) != valueContext {
		return withCookies(ctx, cookies)
	}
	if md, _ := metadata.FromOutgoingContext(ctx); len(md["cookie"]) > 0 {
		return withCookies(ctx, cookies)
	}
	result := ctx // Appending takes no copy, so the result does not go stale if the caller changes its metadata.
	for _, pair := range ours {
		result = metadata.AppendToOutgoingContext(result, "cookie", pair)
	}
	j.lastContext.Store(&cookieContext{ctx, result, ours})
	return result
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
