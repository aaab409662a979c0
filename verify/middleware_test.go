package verify_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tillhook/tillhook/verify"
)

func TestMiddlewareHandsOnTheBodyAndTheEvents(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		var body []byte
		var result verify.Result
		handler := verify.Middleware(p.verifier(t))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ = io.ReadAll(r.Body)
			result, _ = verify.FromContext(r.Context())
			w.WriteHeader(http.StatusAccepted)
		}))
		r, err := p.signer(secret).Request(t.Context(), endpoint, []byte(p.body))
		must(t, err)
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		if w.Code != http.StatusAccepted || !bytes.Equal(body, p.request(t, p.body).Body) || fieldsOf(onlyEvent(t, result)) != p.want {
			t.Errorf("status %d, body %s, result %+v", w.Code, body, result)
		}
	})
}

func TestMiddlewareAnswersRefusalsAndHandshakesItself(t *testing.T) {
	woo := named("woocommerce")
	down := woo.configured(t, verify.Config{Lookup: func(context.Context, verify.Claim) (verify.Merchant, error) {
		return verify.Merchant{}, errors.New("internal detail")
	}})
	signed, err := woo.signer(secret).Request(t.Context(), endpoint, []byte(woo.body))
	must(t, err)
	plain := func(method, query, body string) *http.Request {
		return httptest.NewRequest(method, "/?"+query, strings.NewReader(body))
	}
	for _, c := range []struct {
		v            verify.Verifier
		r            *http.Request
		status       int
		body, header string
	}{
		{woo.verifier(t), plain(http.MethodPost, "", "webhook_id=1"), http.StatusOK, "", "Content-Type"},
		{named("braintree").verifier(t), plain(http.MethodGet, "bt_challenge="+secret, ""), http.StatusOK, "public|", "Content-Type"},
		{woo.verifier(t), plain(http.MethodPost, "", woo.body), http.StatusUnauthorized, "signature", "Content-Type"},
		{woo.verifier(t), plain(http.MethodGet, "", ""), http.StatusMethodNotAllowed, "method", "Allow"},
		{woo.verifier(t), incoming(http.NoBody, 10), http.StatusInternalServerError, "body_consumed", "Content-Type"},
		{down, signed, http.StatusServiceUnavailable, "unavailable", "Retry-After"},
	} {
		w := httptest.NewRecorder()
		verify.Middleware(c.v)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })).ServeHTTP(w, c.r)
		if body := w.Body.String(); w.Code != c.status || !strings.HasPrefix(body, c.body) || strings.Contains(body, "detail") || w.Header().Get(c.header) == "" {
			t.Errorf("got %d %q %v, want %d %q with %s", w.Code, body, w.Header(), c.status, c.body, c.header)
		}
	}
	if _, ok := verify.FromContext(t.Context()); ok {
		t.Error("a context that passed no middleware has a result")
	}
}
