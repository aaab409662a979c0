package verify_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/tillhook/tillhook/verify"
	"github.com/tillhook/tillhook/verify/verifytest"
)

func named(name string) provider {
	for _, p := range providers {
		if p.name == name {
			return p
		}
	}
	panic("no provider " + name)
}

func eachProvider(t *testing.T, test func(*testing.T, provider)) {
	for _, p := range providers {
		t.Run(p.name, func(t *testing.T) { test(t, p) })
	}
}

func (p provider) verifier(t testing.TB) verify.Verifier {
	t.Helper()
	return p.configured(t, verify.Config{Secrets: []string{secret}})
}

func (p provider) configured(t testing.TB, cfg verify.Config) verify.Verifier {
	t.Helper()
	if cfg.URL == "" {
		cfg.URL = endpoint
	}
	v, err := p.new(cfg)
	must(t, err)
	return v
}

func (p provider) request(t testing.TB, body string) *verify.Request {
	t.Helper()
	return sign(t, p.signer(secret), body)
}

// deliver signs body and returns what the verifier makes of it.
func (p provider) deliver(t testing.TB, body string) verify.Result {
	t.Helper()
	result, err := p.verifier(t).Verify(t.Context(), p.request(t, body))
	must(t, err)
	return result
}

func (p provider) event(t testing.TB, body string) verify.Event {
	t.Helper()
	return onlyEvent(t, p.deliver(t, body))
}

func sign(t testing.TB, s verifytest.Signer, body string) *verify.Request {
	t.Helper()
	r, err := s.Sign(endpoint, []byte(body))
	must(t, err)
	return r
}

func post(body string) *verify.Request {
	return &verify.Request{Method: http.MethodPost, Header: http.Header{}, Body: []byte(body)}
}

func onlyEvent(t testing.TB, result verify.Result) verify.Event {
	t.Helper()
	if len(result.Events) != 1 {
		t.Fatalf("got %d events (malformed: %q), want 1", len(result.Events), result.Malformed)
	}
	return result.Events[0]
}

// content is an event's business content, in one spelling.
func content(t testing.TB, ev verify.Event) string {
	t.Helper()
	raw := ev.Content
	if raw == nil {
		raw = ev.Object
	}
	return canonical(t, raw)
}

func canonical(t testing.TB, raw []byte) string {
	t.Helper()
	var tree any
	decoder := json.NewDecoder(strings.NewReader(string(raw)))
	decoder.UseNumber()
	must(t, decoder.Decode(&tree))
	out, err := json.Marshal(tree)
	must(t, err)
	return string(out)
}

// outcome is the word for what a verifier does with r.
func outcome(t testing.TB, v verify.Verifier, r *verify.Request) string {
	result, err := v.Verify(t.Context(), r)
	switch {
	case err != nil:
		_, reason := verify.Refusal(err)
		return reason
	case result.Handshake:
		return "handshake"
	case result.Malformed != "":
		return "malformed"
	}
	return "accepted"
}

func wantOutcome(t testing.TB, v verify.Verifier, r *verify.Request, want string) {
	t.Helper()
	if got := outcome(t, v, r); got != want {
		t.Errorf("outcome is %s, want %s", got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
