package session

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/live"
)

// A Resource is something that each session owns one of, such as a database
// connection. Declare it once, and use it by pointer. Its fields must not
// change after first use.
//
// A session's value is opened on first use, which starts a session if there is
// none. It lives in this process alone: another replica opens its own.
//
// A call made with a sealed ticket shares the session's resources if this
// process holds any. Otherwise it gets its own, closed when the call ends.
type Resource[T any] struct {
	// Open makes a session's value. It gets the context of the call that
	// needs the value, which the value outlives. It runs once however many
	// calls are waiting; if it fails, the next use tries again. It may use
	// other resources.
	Open func(ctx context.Context) (T, error)

	// Close, if not nil, runs exactly once for each value, when the session
	// has ended and the calls that used its resources have returned. A
	// session's resources close in the reverse of the order they opened in,
	// under no lock, each within [Config.FinalizeTimeout]. An error or panic
	// is logged and stops no other.
	Close func(ctx context.Context, value T, why Reason) error

	// Apply, if not nil, gives the value one option, or with a zero v takes
	// it back to its default. It is called for every option after Open, and
	// before each use for those that have changed since, so it should ignore
	// names that it does not know, and accept a setting that is already in
	// force. Options come in order of name, and each must leave the others in
	// force. It runs in the call's turn; see [Resource.Lock]. If it fails, it
	// must leave that option as it was.
	Apply func(ctx context.Context, value T, name string, v Value) error
}

// Get returns the session's value, which stays open until the call ends. Other
// calls may be using it, so this is for values that are safe for concurrent use.
// It has this call's options, or the newer ones of another call; only
// [Resource.Lock] takes it back to those of an older call or ticket.
func (r *Resource[T]) Get(ctx context.Context) (value T, err error) {
	u, err := r.use(ctx)
	if err != nil {
		return value, err
	}
	v, err := u.Get(ctx)
	return as[T](v), err
}

// Lock waits until no other call has the value locked, and returns it with
// exactly this call's options applied. Calls get their turns in order. The
// turn lasts until unlock or the end of the call, and belongs to the whole
// call: Lock does not wait for the call's own goroutines, nor for users of
// [Resource.Get].
func (r *Resource[T]) Lock(ctx context.Context) (value T, unlock func(), err error) {
	u, err := r.use(ctx)
	if err != nil {
		return value, nil, err
	}
	v, unlock, err := u.Lock(ctx)
	return as[T](v), unlock, err
}

// Update is the package's [Update] for options that the value must accept. In
// the call's turn, it passes each option that f changed to Apply before storing
// anything. A change that Apply refuses is dropped and returned under its
// name, with a nil err; the rest are stored. If storing fails, the value is
// taken back. With no session yet, f first runs once more, as a trial.
//
// A handler also uses Update to record what a statement such as USE has done.
func (r *Resource[T]) Update(ctx context.Context, f func(*State) error) (refused map[string]error, err error) {
	c, err := r.callOf(ctx)
	if err != nil {
		return nil, err
	}
	refused, afterCommit, err := c.UpdateWith(ctx, (*untyped[T])(r), editor(f).edit)
	runAll(afterCommit)
	return refused, err
}

// callOf returns the call that ctx belongs to, if r can be used.
func (r *Resource[T]) callOf(ctx context.Context) (*engine.Call, error) {
	if r == nil || r.Open == nil {
		return nil, status.Error(codes.Internal, "session: the Resource has no Open function")
	}
	return engine.From(ctx)
}

func (r *Resource[T]) use(ctx context.Context) (*live.Use, error) {
	c, err := r.callOf(ctx)
	if err != nil {
		return nil, err
	}
	return c.Use(ctx, (*untyped[T])(r))
}

// untyped is a Resource as a [live.Resource].
type untyped[T any] Resource[T]

func (r *untyped[T]) OpenValue(ctx context.Context) (any, error) { return r.Open(ctx) }
func (r *untyped[T]) Applies() bool                              { return r.Apply != nil }

func (r *untyped[T]) ApplyOption(ctx context.Context, value any, name, encoded string) error {
	return r.Apply(ctx, as[T](value), name, Value{encoded})
}

func (r *untyped[T]) CloseValue(ctx context.Context, value any, why fault.Reason) error {
	if r.Close == nil {
		return nil
	}
	return r.Close(ctx, as[T](value), Reason(why))
}

// as returns value as a T. A nil interface has no type to assert, and gives T's zero.
func as[T any](value any) T {
	typed, _ := value.(T)
	return typed
}
