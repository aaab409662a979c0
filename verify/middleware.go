package verify

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
)

type resultKey struct{}

// Middleware lets only authentic requests through. The next handler can read
// the body again, and gets the events from [FromContext]. Handshakes are
// answered here. Refusals get the status that [Refusal] gives, and are logged
// with the default [slog.Logger].
//
// It only verifies: nothing is stored, deduplicated or retried. The handler
// answers the provider, with [Result.Reply] if there is one.
func Middleware(v Verifier) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var result Result
			request, err := ReadRequest(w, r)
			if err == nil {
				result, err = v.Verify(r.Context(), request)
			}
			switch {
			case err != nil:
				refuse(r.Context(), w, v.Provider(), err)
			case result.Handshake:
				w.Header().Set("Content-Type", "text/plain; charset=utf-8")
				_, _ = io.WriteString(w, result.Reply)
			default:
				r = r.WithContext(context.WithValue(r.Context(), resultKey{}, result))
				r.Body = io.NopCloser(bytes.NewReader(request.Body))
				next.ServeHTTP(w, r)
			}
		})
	}
}

// FromContext returns what [Middleware] verified, and whether it ran. Authentic
// bytes that were not understood have no events, and [Result.Malformed] says why.
func FromContext(ctx context.Context) (Result, bool) {
	result, ok := ctx.Value(resultKey{}).(Result)
	return result, ok
}

func refuse(ctx context.Context, w http.ResponseWriter, provider string, err error) {
	status, reason := Refusal(err)
	level := slog.LevelWarn
	if status >= http.StatusInternalServerError {
		level = slog.LevelError
	}
	slog.Log(ctx, level, "webhook refused", "provider", provider, "reason", reason, "error", err)
	switch status {
	case http.StatusMethodNotAllowed:
		w.Header().Set("Allow", http.MethodPost)
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "5")
	}
	http.Error(w, reason, status)
}
