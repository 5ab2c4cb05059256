package middleware

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/flightmsg"
)

// ClientInterceptors is assignable to flight.ClientMiddleware of every Arrow
// major. Its fields are also plain gRPC interceptors.
type ClientInterceptors = struct {
	Stream grpc.StreamClientInterceptor
	Unary  grpc.UnaryClientInterceptor
}

// Client returns interceptors that send and keep j's cookies. Any number of
// connections may use one jar, and installing it twice is harmless.
//
// SetSessionOptions and CloseSession run one at a time for each server, so
// that each builds on the last. While one is starting a session, other calls
// wait for it. The response to an older call never overwrites or deletes a
// newer cookie, except that a SetSessionOptions wins over any call it overlaps.
func (j *Jar) Client() ClientInterceptors {
	return ClientInterceptors{Stream: j.stream, Unary: j.unary}
}

// An exchange is one call's dealings with a jar. It is also a call option, by
// which a second copy of the jar's interceptor knows to stand aside.
type exchange struct {
	grpc.EmptyCallOption
	jar *Jar

	// The rest is under the jar's lock.
	site *site
	call uint64 // the jar's clock when the cookies were read
	// modest is set for a call that left with no session and is no session action.
	// Its own new session must not displace one that others have begun to use.
	modest bool
	action bool // the call is SetSessionOptions or CloseSession
	stage  stage
	taken  []cookie // at the last stage
	err    error    // the session cookie could not be kept
}

// A stage is how much of a response the jar has taken.
type stage int8

const (
	headersTaken stage = iota + 1
	trailersTaken
)

func (j *Jar) installed(opts []grpc.CallOption) bool {
	for _, opt := range opts {
		if x, ok := opt.(*exchange); ok && x.jar == j {
			return true
		}
	}
	return false
}

func (j *Jar) unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if j.installed(opts) {
		return invoker(ctx, method, req, reply, cc, opts...)
	}
	var x struct {
		exchange
		header, trailer metadata.MD
		opts            [4]grpc.CallOption // spares most calls an allocation
	}
	x.jar = j
	opts = append(append(x.opts[:0], opts...), &x.exchange, grpc.Header(&x.header), grpc.Trailer(&x.trailer))
	err := x.send(ctx, cc, opts, false, func(ctx context.Context, opts []grpc.CallOption) error {
		return invoker(ctx, method, req, reply, cc, opts...)
	})
	if len(x.header["set-cookie"])+len(x.trailer["set-cookie"]) > 0 {
		if full := x.take(trailersTaken, x.header, x.trailer, err); err == nil {
			return full
		}
	}
	return err
}

func (j *Jar) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if j.installed(opts) {
		return streamer(ctx, desc, cc, method, opts...)
	}
	if method == flightmsg.DoAction {
		return &actionStream{jar: j, ctx: ctx, desc: desc, cc: cc, streamer: streamer, opts: opts}, nil
	}
	s := &clientStream{exchange: exchange{jar: j}}
	if err := s.open(ctx, desc, cc, method, streamer, opts, false); err != nil {
		return nil, err
	}
	return s, nil
}

// send starts the call with the jar's cookies. hasTurn says that the call is
// the site's running action.
func (x *exchange) send(ctx context.Context, cc *grpc.ClientConn, opts []grpc.CallOption, hasTurn bool, start func(context.Context, []grpc.CallOption) error) error {
	j := x.jar
	j.mu.Lock()
	s := j.siteFor(cc.Target())
	if !hasTurn && !s.hasSession && len(s.turn) > 0 {
		// Going now could start a second session, and lose the first.
		j.mu.Unlock()
		if err := s.await(ctx); err != nil {
			return err
		}
		j.mu.Lock()
		<-s.turn // under the lock, so that the next action is the newer call
		s = j.siteFor(cc.Target())
	}
	if !s.nextExpiry.IsZero() && !time.Now().Before(s.nextExpiry) {
		s.rebuild(time.Now())
	}
	j.clock++
	x.site, x.call, s.lastCall = s, j.clock, j.clock
	x.action, x.modest = hasTurn, !hasTurn && !s.hasSession
	all, plain, secureSession := s.all, s.plain, s.secureSession
	j.mu.Unlock()

	if len(all) == len(plain) {
		return start(withCookies(ctx, all), opts)
	}
	guard := newTLSGuard(opts)
	err := start(withCookies(ctx, all), append(slices.Clip(opts), grpc.PerRPCCredentials(guard)))
	switch {
	case !guard.refused.Load():
		return err
	case secureSession:
		return errPlaintext
	}
	return start(withCookies(ctx, plain), opts)
}

// await takes the site's turn.
func (s *site) await(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// withCookies adds cookies to the outgoing metadata. They replace any of the
// same name, which are stale if ctx came from an earlier call.
func withCookies(ctx context.Context, pairs []string) context.Context {
	if len(pairs) == 0 {
		return ctx
	}
	if md, _ := metadata.FromOutgoingContext(ctx); len(md["cookie"]) > 0 {
		headers := md["cookie"]
		md["cookie"] = nil
		for pair := range strings.SplitSeq(strings.Join(headers, ";"), ";") {
			pair = strings.TrimSpace(pair)
			name, _, _ := strings.Cut(pair, "=")
			if pair != "" && !slices.ContainsFunc(pairs, func(ours string) bool { return strings.HasPrefix(ours, name+"=") }) {
				md["cookie"] = append(md["cookie"], pair)
			}
		}
		ctx = metadata.NewOutgoingContext(ctx, md)
	}
	return metadata.AppendToOutgoingContext(ctx, pairs...)
}

// take keeps the cookies of a response that has got as far as upTo. Each part
// is taken once, whichever goroutine comes first. end is the call's error, if known.
func (x *exchange) take(upTo stage, header, trailer metadata.MD, end error) error {
	j := x.jar
	var cookies []cookie
	var now time.Time
	var lost bool
	inHeader, inTrailer := header["set-cookie"], trailer["set-cookie"]
	if len(inHeader)+len(inTrailer) > 0 {
		now, lost = time.Now(), IsSessionLost(end)
		if slices.Equal(inHeader, inTrailer) {
			inHeader = nil
		}
		cookies = j.parseCookies(slices.Concat(inHeader, inTrailer), now)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if x.stage >= upTo {
		return x.err
	}
	x.stage = upTo
	if len(cookies) == 0 || x.call <= j.reset {
		return x.err
	}
	earlier := x.taken
	x.taken = cookies
	for _, c := range cookies {
		// Later calls may have built on a token that the trailers only repeat.
		repeated := c.holdsSession() && slices.ContainsFunc(earlier, func(e cookie) bool { return e.pair == c.pair })
		if repeated || c.session && x.modest && x.site.hasSessionBesides(x.call) {
			continue
		}
		c.lost = lost && c.pair == ""
		c.writer, c.writtenAt, c.byAction = x.call, j.clock, x.action
		if err := x.site.put(c); err != nil {
			x.err = err
		}
	}
	x.site.rebuild(now)
	return x.err
}
