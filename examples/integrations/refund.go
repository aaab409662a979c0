package integrations

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/stripe/stripe-go/v85"

	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/outbox"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// Refund is the Params of an operation for [StripeRefunds].
type Refund struct {
	PaymentIntent string `json:"payment_intent"`
	Amount        int64  `json:"amount"`
}

const operationField = "tillhook_operation"

// StripeRefunds asks Stripe for each refund. Make the client with
// MaxNetworkRetries at 0: if it retried by itself, a refusal of its last try
// would hide that an earlier one may have happened.
func StripeRefunds(client *stripe.Client) outbox.Destination {
	return outbox.Destination{
		KeyWindow: 24 * time.Hour,
		Send: func(ctx context.Context, call *outbox.Call) (outbox.Receipt, error) {
			var r Refund
			if err := json.Unmarshal(call.Params, &r); err != nil {
				return outbox.Receipt{}, retry.Permanent(err)
			}
			params := &stripe.RefundCreateParams{
				PaymentIntent: &r.PaymentIntent,
				Amount:        &r.Amount,
				Metadata:      map[string]string{"order_id": call.Subject, operationField: call.ID.String()},
			}
			params.SetIdempotencyKey(call.IdempotencyKey)
			refund, err := client.V1Refunds.Create(ctx, params)
			if err != nil {
				return outbox.Receipt{}, classify(err)
			}
			return outbox.Receipt{Ref: refund.ID}, nil
		},
	}
}

// classify marks the errors which prove that no refund was made. The rest are unknown.
func classify(err error) error {
	refusal, ok := errors.AsType[*stripe.Error](err)
	if !ok || refusal.Type == stripe.ErrorTypeIdempotency {
		return err
	}
	switch refusal.HTTPStatusCode {
	case http.StatusTooManyRequests, http.StatusUnauthorized, http.StatusForbidden:
		return outbox.NotDone(err)
	case http.StatusBadRequest, http.StatusPaymentRequired, http.StatusNotFound:
		return retry.Permanent(err)
	}
	return err
}

// RefundCreated handles "stripe:refund.created". The webhook echoes the
// operation's id, and so settles it even if every reply was lost.
func RefundCreated(ctx context.Context, tx store.Tx, _ *inbox.Event, refund stripe.Refund) (inbox.Decision, error) {
	id, err := store.ParseID(refund.Metadata[operationField])
	if err != nil {
		return inbox.Unchanged("the refund was not made through the outbox"), nil
	}
	settled, err := outbox.Settle(ctx, tx, id, outbox.Receipt{Ref: refund.ID})
	if errors.Is(err, store.ErrNotFound) {
		return inbox.Decision{}, inbox.Hold("the refund names an operation that this database lacks")
	}
	if !settled {
		return inbox.Unchanged("already settled"), err
	}
	return inbox.Applied(), err
}
