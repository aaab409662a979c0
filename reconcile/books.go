package reconcile

// A Fact is something that happened to money: an order was paid, a refund was
// made. Tenant, Subject, Action and Instance are those of the effect key that
// the host's handler uses for it.
type Fact struct {
	Tenant   string `json:"tenant,omitempty"`
	Subject  string `json:"subject"`
	Action   string `json:"action"`
	Instance string `json:"instance,omitempty"`
	// Amount is in minor units. It and Currency, in any case, must be the same on both sides.
	Amount   int64  `json:"amount,omitempty"`
	Currency string `json:"currency,omitempty"`
	// Ref is the provider's id of its object. It is not compared, but helps a Lookup.
	Ref string `json:"ref,omitempty"`
}
