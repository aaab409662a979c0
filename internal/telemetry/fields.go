package telemetry

import (
	"context"
	"log/slog"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// Event identifies an event, to a logger or to [Describe].
func Event(e *store.Event) slog.Attr {
	return Fields(
		slog.String("event", e.ID.String()), slog.String("event_id", e.EventID), slog.String("delivery_id", e.DeliveryID),
		slog.String("tenant", e.Scope.Tenant), slog.String("subject", e.Subject), slog.String("source", e.Source),
	)
}

// Operation identifies an operation, and the event that caused it.
func Operation(op *store.Operation) slog.Attr {
	event := ""
	if !op.Event.IsZero() {
		event = op.Event.String()
	}
	return Fields(
		slog.String("operation", op.ID.String()), slog.String("destination", op.Destination), slog.String("event", event),
		slog.String("tenant", op.Scope.Tenant), slog.String("subject", op.Subject),
	)
}

// Failure is all that may be told of an error from the host's code. It is empty for nil.
func Failure(err error) slog.Attr {
	return Fields(slog.String("class", string(retry.ClassOf(err))), slog.String("cause", string(retry.CauseOf(err))))
}

// Fields makes one attribute that stands for those of attrs that are not empty.
func Fields(attrs ...slog.Attr) slog.Attr {
	return slog.GroupAttrs("", slices.DeleteFunc(attrs, func(a slog.Attr) bool {
		return a.Value.Kind() == slog.KindString && a.Value.String() == ""
	})...)
}

type tracedHandler struct{ slog.Handler }

func (h tracedHandler) Handle(ctx context.Context, r slog.Record) error {
	if sc := trace.SpanContextFromContext(ctx); sc.IsValid() {
		r = r.Clone()
		r.AddAttrs(slog.String("trace_id", sc.TraceID().String()), slog.String("span_id", sc.SpanID().String()))
	}
	return h.Handler.Handle(ctx, r)
}

func (h tracedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return tracedHandler{h.Handler.WithAttrs(attrs)}
}

func (h tracedHandler) WithGroup(name string) slog.Handler {
	return tracedHandler{h.Handler.WithGroup(name)}
}
