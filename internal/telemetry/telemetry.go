// Package telemetry is what Tillhook's packages share of OpenTelemetry and slog.
//
// It keeps two rules for them. A label holds a configured name or a fixed word.
// And of an error that the host's code made, only the class and the cause get
// out, since its text may quote a payload.
package telemetry

import (
	"cmp"
	"log/slog"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/tillhook/tillhook"
)

// scope is the instrumentation scope of every span and metric.
const scope = "github.com/tillhook/tillhook"

// Signals is where one environment's spans, metrics and logs go.
type Signals struct {
	// Log adds the ids of the span in the context to each line.
	Log *slog.Logger

	tracer      trace.Tracer
	meter       metric.Meter
	environment attribute.KeyValue
}

// New takes the global provider or logger in place of any that is nil.
func New(env tillhook.Environment, traces trace.TracerProvider, meters metric.MeterProvider, log *slog.Logger) *Signals {
	if traces == nil {
		traces = otel.GetTracerProvider()
	}
	if meters == nil {
		meters = otel.GetMeterProvider()
	}
	return &Signals{
		Log:    slog.New(tracedHandler{cmp.Or(log, slog.Default()).Handler()}),
		tracer: traces.Tracer(scope), meter: meters.Meter(scope), environment: attribute.String("environment", string(env)),
	}
}

// must reports a provider's complaint where the host looks for them. The
// instrument that comes with it is usable, and telemetry never stops the work.
func must[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}
