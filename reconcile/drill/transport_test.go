package drill_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/reconcile/drill"
	"github.com/tillhook/tillhook/verify"
	"github.com/tillhook/tillhook/verify/verifytest"
)

func TestTransportCasesFitEachProviderAndTheRestAreListed(t *testing.T) {
	t.Parallel()
	const secret, other = "0a1b2c3d4e5f60718293a4b5c6d7e8f9", "f9e8d7c6b5a4938271605f4e3d2c1b0a"
	for name, c := range map[string]struct {
		verifier         func(verify.Config) (verify.Verifier, error)
		signer           func(secret string) verifytest.Signer
		account, body    string
		tried, notTested string
	}{
		"adyen": {
			verify.Adyen, verifytest.Adyen, "Acme",
			`{"live":"false","notificationItems":[{"NotificationRequestItem":{"amount":{"currency":"EUR","value":1130},` +
				`"eventCode":"AUTHORISATION","merchantAccountCode":"Acme","pspReference":"P1","success":"true"}}]}`,
			"changed content", "malformed",
		},
		"mercadopago": {
			verify.MercadoPago, func(s string) verifytest.Signer { return verifytest.MercadoPago(s, "999") }, "",
			`{"id":12345,"live_mode":false,"type":"payment","user_id":44444,"action":"payment.updated","data":{"id":"999"}}`,
			"wrong secret", "changed content",
		},
		"square": {
			verify.Square, func(s string) verifytest.Signer {
				return verifytest.Square(s, "https://shop.invalid/").Header("Square-Environment", "Sandbox")
			}, "M1",
			`{"merchant_id":"M1","type":"payment.updated","event_id":"e1","data":{"type":"payment","id":"p1","object":{"payment":{"id":"p1"}}}}`,
			"another environment", "stale",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := sqliteShop(t)
			verifier, err := c.verifier(verify.Config{Secrets: []string{secret}, URL: "https://shop.invalid/"})
			if err != nil {
				t.Fatal(err)
			}
			s.Endpoints = []drill.Endpoint{{Source: inbox.Source{Verifier: verifier, Account: c.account}, Sign: c.signer(secret), Forge: c.signer(other)}}
			s.routes[name+":*"], s.Steps[0].Body = s.routes[onSuccess], c.body
			report := s.runFirst(t, 9)

			if report.Verdict == drill.Failed {
				t.Error(report.Err())
			}
			expect(t, report, c.tried, drill.Passed, "")
			if !slices.ContainsFunc(report.Untested, func(line string) bool { return strings.Contains(line, c.notTested) }) {
				t.Errorf("%q is not among the untested: %q", c.notTested, report.Untested)
			}
		})
	}
}

func TestVerifierThatTakesAnotherSecretFails(t *testing.T) {
	s := sqliteShop(t)
	verifier, err := verify.Stripe(verify.Config{Secrets: []string{"whsec_a", "whsec_b"}})
	if err != nil {
		t.Fatal(err)
	}
	s.Endpoints[0].Source.Verifier = verifier
	expect(t, s.runFirst(t, 6), "wrong secret", drill.Failed, "was applied, and should be refused")
}
