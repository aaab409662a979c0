package verifytest

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tillhook/tillhook/verify"
)

// Suite tells [Run] how to make a verifier and a request that it accepts.
type Suite struct {
	// New makes the verifier. It must honour the config's Secrets and Now, and
	// its Lookup unless NoLookup is set.
	New func(verify.Config) (verify.Verifier, error)

	// Signer signs as the provider would with one secret.
	Signer func(secret string) Signer

	// Body is a genuine body with at least one event, as Signer takes it.
	Body []byte

	// Secrets are two different valid secrets. Zero means two strings of hex digits.
	Secrets [2]string

	// Timestamped says that requests signed a day ago or a day ahead must be refused.
	Timestamped bool

	// NoLookup says that the verifier does not support per-merchant secrets.
	NoLookup bool
}

// Run checks what the inbox relies on in a [verify.Verifier]: above all, that
// no change to a signed request alters a field that the verifier calls signed.
func Run(t *testing.T, s Suite) {
	t.Helper()
	if s.New == nil || s.Signer == nil || len(s.Body) == 0 {
		t.Fatal("verifytest: a Suite needs New, Signer and Body")
	}
	for _, check := range checks() {
		t.Run(check.name, func(t *testing.T) {
			if err := s.run(t.Context(), check); err != nil {
				t.Error(err)
			}
		})
	}
}

// trial is a verifier, a genuine request, and what the one made of the other.
type trial struct {
	Suite
	now      time.Time
	verifier verify.Verifier
	request  *verify.Request
	result   verify.Result
}

const trialURL = "https://shop.example/webhooks"

func (s Suite) run(ctx context.Context, c check) (err error) {
	s.Secrets[0] = cmp.Or(s.Secrets[0], "5e3c7e7a11d04b6f8a92c1e0b7d3f645")
	s.Secrets[1] = cmp.Or(s.Secrets[1], "c09a4f1be27d45388d6b0a5f9e1c7d23")
	// Far from the real time, to catch a verifier that ignores Config.Now.
	t := &trial{Suite: s, now: time.Now().AddDate(0, 0, -10)}
	if t.verifier, err = t.build(verify.Config{Secrets: s.Secrets[:1]}); err != nil {
		return fmt.Errorf("Suite.New: %w", err)
	}
	if t.request, err = t.sign(s.Secrets[0], t.now, s.Body); err != nil {
		return fmt.Errorf("Suite.Signer: %w", err)
	}
	if t.result, err = t.verifier.Verify(ctx, clone(t.request)); err != nil {
		return fmt.Errorf("a genuine request is refused: %w", err)
	}
	if len(t.result.Events) == 0 {
		return fmt.Errorf("Suite.Body gives no event (malformed: %q)", t.result.Malformed)
	}
	return c.run(t, ctx)
}

func (t *trial) build(cfg verify.Config) (verify.Verifier, error) {
	cfg.URL = trialURL
	cfg.Now = func() time.Time { return t.now }
	return t.New(cfg)
}

func (t *trial) sign(secret string, at time.Time, body []byte) (*verify.Request, error) {
	return t.Signer(secret).At(at).Sign(trialURL, body)
}
