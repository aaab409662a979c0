package verify

import "crypto/sha256"

// LemonSqueezy verifies Lemon Squeezy's webhooks. A secret is the webhook's
// signing secret. The object is the whole body, because your own checkout data
// is in meta.custom_data, beside the resource in "data".
func LemonSqueezy(cfg Config) (Verifier, error) {
	return scheme{
		provider: "lemonsqueezy",
		proof:    bodyHMAC(sha256.New, "X-Signature", ""),
		claim:    bodyClaim(func(body value) string { return body.get("data", "attributes", "store_id").text() }),
		parse:    jsonBody(lemonSqueezyEvent),
	}.build(cfg)
}

func lemonSqueezyEvent(_ *Request, body value) Result {
	top := body.object()
	attributes := top.get("data", "attributes").object()
	ev := Event{
		Type:        top.get("meta", "event_name").text(),
		Account:     attributes.get("store_id").text(),
		Environment: environment(attributes.get("test_mode").text(), "false", "true"),
		Subject:     top.get("data", "id").text(),
		Object:      body.asObject(),
	}
	// There is no id, and only a dated body cannot come again as a new event.
	if attributes.get("updated_at").text() != "" {
		ev.ID = body.digest()
	}
	return single("", ev)
}
