package verify

import "crypto/sha256"

// Checkout verifies Checkout.com's webhooks. A secret is the workflow action's
// signature key. The object is the body's "data", whose action_id tells the
// partial captures and refunds of one payment apart.
func Checkout(cfg Config) (Verifier, error) {
	return scheme{
		provider: "checkout",
		proof:    bodyHMAC(sha256.New, "Cko-Signature", ""),
		parse:    jsonBody(checkoutEvent),
	}.build(cfg)
}

func checkoutEvent(r *Request, body value) Result {
	top := body.object()
	data := top.get("data")
	return identified(r.Header.Get("Cko-Invocation-Id"), Event{
		ID:             top.get("id").text(),
		Type:           top.get("type").text(),
		Subject:        data.get("id").text(),
		Representation: top.get("version").text(),
		Object:         data.asObject(),
	})
}
