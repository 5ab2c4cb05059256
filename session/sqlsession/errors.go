package sqlsession

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/session"
)

const (
	noCookie = "no session cookie came with this call. Turn the client's cookies on " +
		"(in ADBC, adbc.flight.sql.rpc.with_cookie_middleware=true; in Go, add a cookie jar), and set an option to start a session"
	noCookieYet   = "no call had come with a session cookie"
	needsAffinity = "behind a load balancer, a client needs affinity to one replica"
)

func pinLost(format string, args ...any) error {
	return &fault.Error{Class: session.ErrPinLost, Reason: fault.PinLost, Detail: fmt.Sprintf(format, args...)}
}

func transactionLost(why string) error {
	return pinLost("the transaction is lost, because %s. Nothing runs until the client rolls it back", why)
}

func stateLost(why string) error {
	return pinLost("the session's temp objects, locks and settings are lost, because %s. Nothing runs until the client closes the session", why)
}

// elsewhere is the cause of a loss that this process knows nothing more about.
const elsewhere = "it timed out, its connection broke, the server restarted, a concurrent call ended it, or another replica has it (" + needsAffinity + ")"

// notFound is the answer for a transaction or statement that is not the caller's.
func notFound(who caller, what, detail string) error {
	if !who.inSession {
		detail += ". If it belongs to a session: " + noCookie
	}
	return status.Errorf(codes.NotFound, "this session has no such %s; %s", what, detail)
}

func noTransaction(who caller) error {
	return notFound(who, "transaction", "it has ended, or another replica has it ("+needsAffinity+")")
}

func refusal(format string, args ...any) error {
	return status.Errorf(codes.FailedPrecondition, format, args...)
}

func badRequest(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func misconfigured(detail string) error { return status.Error(codes.Internal, "sqlsession: "+detail) }
