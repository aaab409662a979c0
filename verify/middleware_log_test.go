package verify_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tillhook/tillhook/verify"
)

type failingVerifier struct{ err error }

func (failingVerifier) Provider() string { return "acme" }

func (v failingVerifier) Verify(context.Context, *verify.Request) (verify.Result, error) {
	return verify.Result{}, v.err
}

func TestMiddlewareLogsNeitherAFloodNorTheHostsErrors(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))

	const requests = 500
	for _, err := range []error{verify.ErrSignature, errors.New("cannot decrypt whsec_planted")} {
		log.Reset()
		h := verify.Middleware(failingVerifier{err})(http.NotFoundHandler())
		for range requests {
			h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader("{}")))
		}
		if lines := strings.Count(log.String(), "webhook refused"); lines == 0 || lines > requests/10 {
			t.Errorf("%v: %d lines for %d refusals", err, lines, requests)
		}
		if strings.Contains(log.String(), "planted") {
			t.Errorf("the log quotes the host's error: %s", &log)
		}
	}
}
