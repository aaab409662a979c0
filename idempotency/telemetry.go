package idempotency

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"go.opentelemetry.io/otel/trace"

	"github.com/tillhook/tillhook/internal/telemetry"
	"github.com/tillhook/tillhook/store"
)

// endGuard ends the span of a call of [Do]. It names the key, and never the parameters or the result.
func endGuard(span trace.Span, effect *store.Effect, ran bool, err error) {
	if span.IsRecording() {
		telemetry.Describe(span, telemetry.Fields(
			slog.String("effect", effect.ID.String()), slog.String("tenant", effect.Scope.Tenant), slog.String("subject", effect.Subject), slog.Bool("ran", ran),
		))
	}
	telemetry.End(span, err)
}

// signals is what a middleware tells of itself.
type signals struct {
	*telemetry.Signals
	requests telemetry.Counter
}

func newSignals(cfg Config) *signals {
	s := telemetry.New(cfg.Environment, cfg.TracerProvider, cfg.MeterProvider, cfg.Logger)
	return &signals{s, s.Counter("tillhook.idempotency.requests", "{request}", "Requests that went through the middleware.", "outcome")}
}

// answered notes what became of the request whose span is in ctx.
func (s *signals) answered(ctx context.Context, res *response, err error) {
	span, outcome := trace.SpanFromContext(ctx), "ran"
	switch _, refused := errors.AsType[*refusalError](err); {
	case refused:
		outcome = "refused"
	case err != nil:
		outcome = "failed"
		telemetry.Record(span, err)
	case res.private.Get("Idempotent-Replayed") != "":
		outcome = "replayed"
	case res.asksForRetry():
		outcome = "rolled_back"
	}
	s.requests.Add(ctx, 1, outcome)
	if span.IsRecording() {
		telemetry.Describe(span, slog.String("outcome", outcome))
	}
}

// start returns r with a span of its own in its context.
func (s *signals) start(r *http.Request) (*http.Request, trace.Span) {
	ctx, span := s.Start(r.Context(), trace.SpanKindInternal, "guard", r.Pattern)
	return r.WithContext(ctx), span
}
