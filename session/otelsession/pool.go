package otelsession

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/flightsession/flightsession/session/sqlsession"
)

// InstrumentPool records p's [sqlsession.Stats] with provider, or with the global provider
// if that is nil, until stop is called. Each metric has the pool's Name as its attribute "pool".
//
//	flightsession.pool.connections  open connections, by "state"
//	flightsession.pool.waiting      calls that are waiting for one
//	flightsession.pool.waits        calls that have had to wait
//	flightsession.pool.wait_time    the seconds that they have waited
//	flightsession.pool.timeouts     calls that have waited in vain
//	flightsession.pool.spool        the bytes of results on disk
func InstrumentPool(p *sqlsession.Pool, provider metric.MeterProvider) (stop func() error, err error) {
	if p == nil {
		return nil, errors.New("otelsession: the pool is nil")
	}
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	meter := provider.Meter(scope)
	const prefix = "flightsession.pool."
	var errs []error
	gauge := func(name, unit, description string) metric.Int64Observable {
		g, err := meter.Int64ObservableGauge(prefix+name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return g
	}
	counter := func(name, description string) metric.Int64Observable {
		c, err := meter.Int64ObservableCounter(prefix+name, metric.WithUnit("{call}"), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	connections, waiting := gauge("connections", "{connection}", "Open connections, by state."), gauge("waiting", "{call}", "Calls that are waiting for a connection.")
	waits, timeouts := counter("waits", "Calls that have had to wait for a connection."), counter("timeouts", "Calls that have waited in vain.")
	spool := gauge("spool", "By", "Results that are on disk.")
	waitTime, err := meter.Float64ObservableCounter(prefix+"wait_time", metric.WithUnit("s"), metric.WithDescription("Time spent waiting for a connection."))
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}
	name := attribute.String("pool", p.Name)
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats, named := p.Stats(), metric.WithAttributes(name)
		for state, count := range stats.Connections {
			o.ObserveInt64(connections, int64(count), metric.WithAttributes(name, attribute.String("state", state)))
		}
		o.ObserveInt64(waiting, int64(stats.Waiting), named)
		o.ObserveInt64(waits, stats.Waits, named)
		o.ObserveInt64(timeouts, stats.Timeouts, named)
		o.ObserveInt64(spool, stats.SpoolBytes, named)
		o.ObserveFloat64(waitTime, stats.WaitTime.Seconds(), named)
		return nil
	}, connections, waiting, waits, timeouts, spool, waitTime)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}
