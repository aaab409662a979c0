package verify

import (
	"crypto/sha256"
	"strings"
)

// Razorpay verifies Razorpay's webhooks. A secret is the webhook's secret, not
// the API key's. Retries keep the secret that they began with, so list a
// replaced one for more than a day.
//
// The object is the entity that the type names: the refund for "refund.created",
// the dispute for "payment.dispute.won". Related entities are in the payload.
func Razorpay(cfg Config) (Verifier, error) {
	return scheme{
		provider: "razorpay",
		proof:    bodyHMAC(sha256.New, "X-Razorpay-Signature", ""),
		claim:    bodyClaim(func(body value) string { return body.get("account_id").text() }),
		parse:    jsonBody(razorpayEvent),
	}.build(cfg)
}

func razorpayEvent(r *Request, body value) Result {
	top := body.object()
	kind, payload := top.get("event").text(), top.get("payload")
	resource := kind[:max(strings.LastIndexByte(kind, '.'), 0)]
	var first string
	for _, name := range top.get("contains").elements() {
		first = name.text()
		break
	}
	entities := payload.object()
	entity := firstObject(
		entities.get(resource, "entity"),
		entities.get(resource[strings.LastIndexByte(resource, '.')+1:], "entity"),
		entities.get(first, "entity"),
		body,
	)
	return single("", Event{
		ID:       r.Header.Get("X-Razorpay-Event-Id"),
		Type:     kind,
		Account:  top.get("account_id").text(),
		Subject:  entity.get("id").text(),
		Object:   entity.asObject(),
		Content:  payload.asObject(),
		Unsigned: FieldID,
	})
}
