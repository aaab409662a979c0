package verify_test

import (
	"crypto/hmac"
	"crypto/sha512"
	"encoding/base64"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tillhook/tillhook/verify"
	"github.com/tillhook/tillhook/verify/verifytest"
)

func TestGitHubVerifierConforms(t *testing.T) {
	verifytest.Run(t, verifytest.Suite{
		New: gitHub,
		Signer: func(secret string) verifytest.Signer {
			return verifytest.HMAC(secret, "X-Hub-Signature-256", "sha256=").
				Header("X-GitHub-Delivery", "72d3162e").Header("X-GitHub-Event", "push")
		},
		Body: []byte(`{"ref":"refs/heads/main"}`),
	})
}

func parseNote(*verify.Request) verify.Result {
	return verify.Result{Events: []verify.Event{{Type: "note"}}}
}

func TestTimestampedHMACConforms(t *testing.T) {
	for format, preamble := range map[string]func(string, *verify.Request) string{
		"T.":    nil,
		"v0:T:": func(stamp string, _ *verify.Request) string { return "v0:" + stamp + ":" },
	} {
		verifytest.Run(t, verifytest.Suite{
			New: func(cfg verify.Config) (verify.Verifier, error) {
				return verify.HMAC(verify.HMACConfig{
					Config: cfg, Provider: "notes", Header: "Sig", Hash: sha512.New,
					TimestampHeader: "Sent", Preamble: preamble, Parse: parseNote,
				})
			},
			Signer: func(secret string) verifytest.Signer {
				return func(r *verify.Request, at time.Time) error {
					stamp := strconv.FormatInt(at.Unix(), 10)
					mac := hmac.New(sha512.New, []byte(secret))
					mac.Write([]byte(strings.Replace(format, "T", stamp, 1) + string(r.Body)))
					r.Header.Set("Sent", stamp)
					r.Header.Set("Sig", base64.StdEncoding.EncodeToString(mac.Sum(nil)))
					return nil
				}
			},
			Body:        []byte(`{"text":"hello"}`),
			Timestamped: true,
		})
	}
}

func TestHMACNamesTheMissingField(t *testing.T) {
	cfg := verify.Config{Secrets: []string{secret}}
	for want, c := range map[string]verify.HMACConfig{
		"Provider": {Config: cfg, Provider: "a:b", Header: "Sig", Parse: parseNote},
		"Header":   {Config: cfg, Provider: "a", Parse: parseNote},
		"Parse":    {Config: cfg, Provider: "a", Header: "Sig"},
	} {
		if _, err := verify.HMAC(c); err == nil || !strings.Contains(err.Error(), "HMACConfig."+want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestHMACKeepsAnIncompleteResultAsMalformed(t *testing.T) {
	for _, events := range [][]verify.Event{nil, {{ID: "no type"}}, {{Type: "a"}, {Type: "b", Object: []byte("<xml/>")}}} {
		v, err := verify.HMAC(verify.HMACConfig{
			Config: verify.Config{Secrets: []string{secret}}, Provider: "a", Header: "Sig",
			Parse: func(*verify.Request) verify.Result { return verify.Result{Events: events} },
		})
		must(t, err)
		wantOutcome(t, v, sign(t, verifytest.HMAC(secret, "Sig", ""), "{}"), "malformed")
	}
}
