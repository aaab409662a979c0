package verify

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"time"

	"github.com/tillhook/tillhook"
)

// PayPalConfig configures [PayPal].
type PayPalConfig struct {
	// Config's secrets are the ids of the webhook subscriptions, from PayPal's dashboard.
	Config

	// Environment is [tillhook.Live], or [tillhook.Test] for the sandbox. It has
	// no default. Only that environment's certificates are accepted.
	Environment tillhook.Environment

	// Transport fetches certificates. Nil means [http.DefaultTransport].
	Transport http.RoundTripper

	// Roots are the authorities that a certificate must chain to. Nil means the system's.
	Roots *x509.CertPool
}

// PayPal verifies PayPal's REST webhooks against PayPal's signing certificate,
// which it fetches from PayPal's API hosts and keeps. A certificate that cannot
// be fetched is no verdict, so PayPal is asked to try again.
//
// The object is the event's "resource". PayPal signs only a CRC-32 of the body,
// which whoever has seen one request can match with another body. Every field of
// the body therefore counts as unsigned: fetch the resource before moving money.
func PayPal(cfg PayPalConfig) (Verifier, error) {
	if err := cfg.Environment.Validate(); err != nil {
		return nil, fmt.Errorf("verify: paypal: %w", err)
	}
	certs := newPayPalCerts(cfg)
	return scheme{
		provider:  "paypal",
		freshness: timedOnDemand,
		key: func(webhookID string) (key, error) {
			if webhookID == "WEBHOOK_ID" && cfg.Environment == tillhook.Live {
				return key{}, errors.New("is the simulator's, for which anyone can get events signed; use your webhook's own id")
			}
			return textKey(webhookID)
		},
		proof: certs.proof,
		parse: jsonBody(func(r *Request, body value) Result { return payPalEvent(r, body, cfg.Environment) }),
	}.build(cfg.Config)
}

func (c *payPalCerts) proof(r *Request) (proof, error) {
	sigs, err := headerSignatures(r, "Paypal-Transmission-Sig", "")
	id, stamp := r.Header.Get("Paypal-Transmission-Id"), r.Header.Get("Paypal-Transmission-Time")
	certURL := r.Header.Get("Paypal-Cert-Url")
	switch {
	case err != nil:
		return proof{}, err
	case id == "":
		return proof{}, errHeader("Paypal-Transmission-Id")
	case stamp == "":
		return proof{}, errHeader("Paypal-Transmission-Time")
	case r.Header.Get("Paypal-Auth-Algo") != "SHA256withRSA":
		return proof{}, errHeader("Paypal-Auth-Algo")
	case !c.source.url.MatchString(certURL):
		return proof{}, fmt.Errorf("%w: Paypal-Cert-Url is not one of PayPal's %s certificates; check PayPalConfig.Environment", ErrSignature, c.environment)
	}
	// An odd date matters only under a tolerance, which the zero time fails.
	sentAt, _ := time.Parse(time.RFC3339, stamp)
	checksum := crc32.ChecksumIEEE(r.Body)
	return proof{sentAt: sentAt, check: func(ctx context.Context, webhookIDs []key) error {
		return c.find(ctx, certURL, func(public *rsa.PublicKey) bool {
			for _, webhookID := range webhookIDs {
				digest := sha256.Sum256(fmt.Appendf(nil, "%s|%s|%s|%d", id, stamp, webhookID.bytes, checksum))
				if rsa.VerifyPKCS1v15(public, crypto.SHA256, digest[:], sigs[0]) == nil {
					return true
				}
			}
			return false
		})
	}}, nil
}

func payPalEvent(r *Request, body value, env tillhook.Environment) Result {
	top := body.object()
	resource := top.get("resource")
	return identified(r.Header.Get("Paypal-Transmission-Id"), Event{
		ID:             top.get("id").text(),
		Type:           top.get("event_type").text(),
		Environment:    env,
		Subject:        cmp.Or(resource.get("id").text(), resource.get("dispute_id").text()),
		Representation: top.get("resource_version").text(),
		Object:         resource.asObject(),
		Unsigned:       everyField &^ (FieldEnvironment | FieldAccount),
	})
}
