package verify

import "crypto/sha256"

// Mollie verifies Mollie's signed, next-generation webhooks. A secret is the
// webhook's signing secret. Give [MollieClassic] an endpoint of its own.
//
// The object is the embedded entity, or {"id": …} if the subscription sends no snapshots.
func Mollie(cfg Config) (Verifier, error) {
	return scheme{
		provider: "mollie",
		proof:    bodyHMAC(sha256.New, "X-Mollie-Signature", "sha256="),
		parse:    jsonBody(mollieEvent),
	}.build(cfg)
}

func mollieEvent(_ *Request, body value) Result {
	top := body.object()
	entity := top.get("_embedded", "entity")
	ev := Event{
		ID:          top.get("id").text(),
		Type:        top.get("type").text(),
		Environment: environment(entity.get("mode").text(), "live", "test"),
		Subject:     top.get("entityId").text(),
		Object:      entity.asObject(),
	}
	if ev.Object == nil {
		ev.Object = reference(ev.Subject)
	}
	return identified("", ev)
}
