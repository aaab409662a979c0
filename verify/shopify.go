package verify

import (
	"crypto/sha256"

	"github.com/tillhook/tillhook"
)

const shopifyShopHeader = "X-Shopify-Shop-Domain"

// Shopify verifies Shopify's webhooks. A secret is the app's client secret, or
// for a webhook made in a store's notification settings, the key shown there.
//
// Shopify signs only the body, and one app's secret serves all its shops. The
// id, type and account come from headers and prove nothing: an app with several
// shops should admit only installed ones, and fetch the object with that shop's
// token before it does anything costly.
func Shopify(cfg Config) (Verifier, error) {
	return scheme{
		provider: "shopify",
		proof:    bodyHMAC(sha256.New, "X-Shopify-Hmac-Sha256", ""),
		claim:    headerClaim(shopifyShopHeader),
		parse:    jsonBody(shopifyEvent),
	}.build(cfg)
}

func shopifyEvent(r *Request, body value) Result {
	top := body.object()
	// X-Shopify-Event-Id will not do: several deliveries of one action share it.
	id := r.Header.Get("X-Shopify-Webhook-Id")
	ev := Event{
		ID:             id,
		Type:           r.Header.Get("X-Shopify-Topic"),
		Account:        r.Header.Get(shopifyShopHeader),
		Environment:    environment(top.get("test").text(), "false", "true"),
		Subject:        top.get("id").text(),
		Representation: r.Header.Get("X-Shopify-Api-Version"),
		Object:         body.asObject(),
		Unsigned:       FieldID | FieldType | FieldAccount | FieldRepresentation,
	}
	if ev.Environment == "" {
		ev.Unsigned |= FieldEnvironment
	}
	// The header can turn an event into a test, but never a test order into a live one.
	if ev.Environment != tillhook.Test && r.Header.Get("X-Shopify-Test") == "true" {
		ev.Environment = tillhook.Test
		ev.Unsigned |= FieldEnvironment
	}
	return single(id, ev)
}
