// Package otelsession reports a session manager's events, and a SQL pool's figures, to OpenTelemetry.
package otelsession

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/flightsession/flightsession/session"
)

const scope = "github.com/flightsession/flightsession/session/otelsession"

// Instrument records m's metrics with provider, or with the global provider if
// that is nil, and sets session.id on the span of each call that has a session.
// Call it once for a manager, and install tracing outside the session
// middleware. No metric is labelled with a session or a principal.
//
// Each metric's name starts with "flightsession.":
//
//	active             sessions in the whole store, in stateful mode
//	started            sessions started
//	ended              sessions ended, by "reason", which is a [session.Reason]
//	refused            calls and changes refused, by "reason"
//	conflicts          updates that lost a race and ran again
//	cookies.late       cookies that missed the response's headers
//	finalizers.failed  resources that did not close cleanly
//	store.duration     seconds, by "operation", "failed" and "error.type"
//	token.size         bytes
//	resources.opened   values opened, by "resource"
//	resources.closed   values closed, by "resource" and "reason"
//	pins.made          values pinned, by "resource"
//	pins.released      pins given up, by "resource"
//	pins.lost          pins whose value was closed, by "resource" and "reason"
//
// The last five cover the resources that have a Name. The values that are pinned now
// are those made, less those released and lost. An "error.type" is "timeout", the
// Go type of the driver's error, or "_OTHER".
//
// The stop function ends all of that. Call it before closing the store, which a gauge reads.
func Instrument(m *session.Manager, provider metric.MeterProvider) (stop func() error, err error) {
	if m == nil {
		return nil, errors.New("otelsession: the manager is nil")
	}
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	meter := provider.Meter(scope)
	in, err := newInstruments(meter)
	if err != nil {
		return nil, err
	}
	registration, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		// A failure is counted by the store's own metric, and must not cost
		// the collection its other figures.
		if count, err := m.Count(ctx); err == nil {
			o.ObserveInt64(in.active, int64(count))
		}
		return nil
	}, in.active)
	if err != nil {
		return nil, err
	}
	unobserve := m.Observe(in.record)
	return func() error {
		unobserve()
		return registration.Unregister()
	}, nil
}

type instruments struct {
	active                                               metric.Int64ObservableGauge
	started, ended, refused, conflicts, late, finalizers metric.Int64Counter
	resource                                             map[string]metric.Int64Counter // by Event.Op
	storeDuration                                        metric.Float64Histogram
	tokenSize                                            metric.Int64Histogram
}

func newInstruments(meter metric.Meter) (*instruments, error) {
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	in := &instruments{
		started:    counter("flightsession.started", "{session}", "Sessions started."),
		ended:      counter("flightsession.ended", "{session}", "Sessions ended, by reason."),
		refused:    counter("flightsession.refused", "{refusal}", "Calls and changes refused, by reason."),
		conflicts:  counter("flightsession.conflicts", "{conflict}", "Updates that lost a race and ran again."),
		late:       counter("flightsession.cookies.late", "{cookie}", "Cookies that missed the response headers."),
		finalizers: counter("flightsession.finalizers.failed", "{resource}", "Resources that did not close cleanly."),
		resource: map[string]metric.Int64Counter{
			"open":  counter("flightsession.resources.opened", "{resource}", "Values of resources opened."),
			"close": counter("flightsession.resources.closed", "{resource}", "Values of resources closed, by reason."),
			"pin":   counter("flightsession.pins.made", "{pin}", "Values pinned."),
			"unpin": counter("flightsession.pins.released", "{pin}", "Pins that the server's code gave up."),
			"lose":  counter("flightsession.pins.lost", "{pin}", "Pins that ended because their value was closed, by reason."),
		},
	}
	var activeErr, durationErr, sizeErr error
	in.active, activeErr = meter.Int64ObservableGauge("flightsession.active", metric.WithUnit("{session}"),
		metric.WithDescription("Live sessions in the store, across all replicas that share it."))
	in.storeDuration, durationErr = meter.Float64Histogram("flightsession.store.duration", metric.WithUnit("s"),
		metric.WithDescription("Time taken by store operations."),
		metric.WithExplicitBucketBoundaries(0.00001, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 1, 3))
	in.tokenSize, sizeErr = meter.Int64Histogram("flightsession.token.size", metric.WithUnit("By"),
		metric.WithDescription("Size of the tokens issued."),
		metric.WithExplicitBucketBoundaries(64, 256, 512, 1024, 2048, 3072, 3800))
	return in, errors.Join(append(errs, activeErr, durationErr, sizeErr)...)
}

func (in *instruments) record(ctx context.Context, e session.Event) {
	switch e.Kind {
	case session.EventStarted:
		in.started.Add(ctx, 1)
		tagSpan(ctx, e.ID)
	case session.EventResumed:
		tagSpan(ctx, e.ID)
	case session.EventEnded:
		in.ended.Add(ctx, 1, withReason(e))
	case session.EventRefused:
		in.refused.Add(ctx, 1, withReason(e))
	case session.EventConflict:
		in.conflicts.Add(ctx, 1)
	case session.EventLateCookie:
		in.late.Add(ctx, 1)
	case session.EventFinalizerFailed:
		in.finalizers.Add(ctx, 1)
	case session.EventResource:
		in.recordResource(ctx, e)
	case session.EventToken:
		in.tokenSize.Record(ctx, int64(e.Size))
	case session.EventStore:
		labels := []attribute.KeyValue{attribute.String("operation", e.Op), attribute.Bool("failed", e.Err != nil)}
		if e.Err != nil {
			labels = append(labels, attribute.String("error.type", errorType(e.Err)))
		}
		in.storeDuration.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(labels...))
	}
}

// recordResource leaves out resources with no Name, which could not be told apart.
func (in *instruments) recordResource(ctx context.Context, e session.Event) {
	counter, known := in.resource[e.Op]
	if !known || e.Resource == "" {
		return
	}
	options := []metric.AddOption{metric.WithAttributes(attribute.String("resource", e.Resource))}
	if e.Reason != "" {
		options = append(options, withReason(e))
	}
	counter.Add(ctx, 1, options...)
}

// errorType returns "timeout", or the name of the first type in err's chain that
// is more than a message. It never uses an error's text, which could give a
// metric any number of series.
func errorType(err error) string {
	if netErr := net.Error(nil); errors.As(err, &netErr) && netErr.Timeout() || errors.Is(err, context.DeadlineExceeded) {
		return "timeout"
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if name := fmt.Sprintf("%T", err); !strings.HasPrefix(name, "*fmt.") && !strings.HasPrefix(name, "*errors.") {
			return name
		}
	}
	return "_OTHER"
}

func withReason(e session.Event) metric.AddOption {
	return metric.WithAttributes(attribute.String("reason", string(e.Reason)))
}

func tagSpan(ctx context.Context, id string) {
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.SetAttributes(attribute.String("session.id", id))
	}
}
