package verify

import (
	"cmp"
	"crypto/sha256"
	"strings"
)

// AdyenPlatform verifies Adyen's balance platform and management webhooks,
// which sign the whole body in a header. A secret is the HMAC key, in hex.
//
// The object is the body's "data". Only transfers and tokens have an id; other
// events are never deduplicated.
func AdyenPlatform(cfg Config) (Verifier, error) {
	return scheme{
		provider: "adyenplatform",
		key:      adyenKey,
		proof:    bodyHMAC(sha256.New, "Hmacsignature", ""),
		claim:    bodyClaim(func(body value) string { return adyenPlatformAccount(body.get("data")) }),
		parse:    replying(adyenReply, jsonBody(adyenPlatformEvent)),
	}.build(cfg)
}

func adyenPlatformAccount(data value) string {
	return cmp.Or(data.get("balancePlatform").text(), data.get("merchantId").text(), data.get("merchantAccount").text())
}

func adyenPlatformEvent(_ *Request, body value) Result {
	top := body.object()
	data, kind := top.get("data"), top.get("type").text()
	objectID := data.get("id").text()
	id := top.get("eventId").text()
	if sequence := data.get("sequenceNumber").text(); id == "" && objectID != "" && sequence != "" {
		id = kind + ":" + objectID + ":" + sequence
	}
	// "balancePlatform.accountHolder.updated" is about data.accountHolder.
	resource, _, _ := strings.Cut(strings.TrimPrefix(kind, "balancePlatform."), ".")
	return single("", Event{
		ID:          id,
		Type:        kind,
		Account:     adyenPlatformAccount(data),
		Environment: environment(top.get("environment").text(), "live", "test"),
		Subject:     cmp.Or(objectID, data.get(resource, "id").text(), data.get(resource+"Id").text()),
		Object:      data.asObject(),
	})
}
