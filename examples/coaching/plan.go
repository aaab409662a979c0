package main

import (
	"context"
	"fmt"
	"time"

	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/outbox"
	"github.com/tillhook/tillhook/reconcile/drill"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/verify"
	"github.com/tillhook/tillhook/verify/verifytest"
)

const (
	secret     = "whsec_made_up_for_the_drill"
	account    = "acct_coaching"
	apiVersion = "2025-09-30.clover"
)

func plan(open func(ctx context.Context, name string) (store.Store, error)) (drill.Plan, error) {
	stripe, err := verify.Stripe(verify.Config{Secrets: []string{secret}})
	return drill.Plan{
		Open:  open,
		Inbox: inboxConfig,
		Endpoints: []drill.Endpoint{{
			Source: inbox.Source{
				Verifier: stripe, Account: account, Representations: []string{apiVersion},
				Subject: func(ev verify.Event) string { return ev.Field("metadata.order_id") },
			},
			Sign:  verifytest.Stripe(secret),
			Forge: verifytest.Stripe("whsec_guessed"),
		}},
		Destinations: map[string]outbox.Destination{"calendar": calendar()},
		Scenarios:    scenarios(),
	}, err
}

func scenarios() []drill.Scenario {
	success := paymentEvent("evt_2", "succeeded")
	booked := drill.Ending{State: "paid", Effects: map[string]int{"book": 1}, Ledger: map[string]int{"calendar": 1}}
	return []drill.Scenario{
		aboutO17(drill.Scenario{
			Name: "Success twice, processing late, and the booking's reply lost",
			Steps: []drill.Step{
				{Name: "P4 succeeded", Body: success},
				{Name: "P4 succeeded again", Body: success, Want: drill.Duplicate},
				{Name: "P4 is processing", Body: paymentEvent("evt_1", "processing"), Want: drill.Unchanged},
			},
			Faults:     map[string]drill.Fault{"calendar": drill.LoseReply},
			Want:       booked,
			Adjustment: drill.Step{Name: "a first refund", Body: refundEvent("evt_3", "R1", 2000)},
		}),
		aboutO17(drill.Scenario{
			Name: "Success after cancellation",
			Steps: []drill.Step{
				{Name: "the customer cancels", Do: func(ctx context.Context, db store.Store) error { return cancel(ctx, db, "O17") }},
				{Name: "P4 succeeded", Body: success, Want: drill.Held},
			},
			Want: drill.Ending{State: "cancelled", Held: 1},
			Or:   []drill.Ending{booked},
		}),
		aboutO17(drill.Scenario{
			Name:  "Success after the reservation expired",
			Steps: []drill.Step{{Name: "P4 succeeded, an hour on", After: time.Hour, Body: success, Want: drill.Held}},
			Want:  drill.Ending{State: "reserved", Held: 1},
		}),
		aboutO17(drill.Scenario{
			Name: "Refunds after payment",
			Steps: []drill.Step{
				{Name: "P4 succeeded", Body: success},
				{Name: "a first refund", Body: refundEvent("evt_3", "R1", 2000)},
				{Name: "a second refund of as much", Body: refundEvent("evt_4", "R2", 2000)},
			},
			Want:       drill.Ending{State: "paid", Effects: map[string]int{"book": 1, "refund": 2}, Ledger: booked.Ledger},
			Adjustment: drill.Step{Name: "a third refund", Body: refundEvent("evt_5", "R3", 2000)},
		}),
	}
}

// aboutO17 starts a scenario with order O17 reserved for payment attempt P4, and adds the rules that always hold.
func aboutO17(s drill.Scenario) drill.Scenario {
	s.Setup = schema
	s.Given = []drill.Step{{Name: "O17 is reserved", Do: func(ctx context.Context, db store.Store) error {
		return reserve(ctx, db, order{ID: "O17", Payment: "P4", Amount: 9000, Currency: "eur"})
	}}}
	s.Order = `SELECT status, revision FROM orders WHERE id = 'O17'`
	s.Start = drill.Order{State: "reserved", Revision: 1}
	s.Transitions = map[string][]string{
		"":           {"reserved"},
		"reserved":   {"processing", "paid", "cancelled"},
		"processing": {"paid", "cancelled"},
	}
	s.Invariants = map[string]string{
		"only a paid order has a booking":  `SELECT booking = '' OR status = 'paid' FROM orders`,
		"refunds never exceed the payment": `SELECT refunded <= amount FROM orders`,
	}
	return s
}

func paymentEvent(id, status string) string {
	return event(id, "payment_intent."+status, fmt.Sprintf(`"id":"P4","status":%q,"amount":9000,"currency":"eur"`, status))
}

func refundEvent(id, refund string, amount int) string {
	return event(id, "refund.created", fmt.Sprintf(`"id":%q,"payment_intent":"P4","amount":%d`, refund, amount))
}

func event(id, kind, fields string) string {
	return fmt.Sprintf(`{"id":%q,"type":%q,"account":%q,"api_version":%q,"livemode":false,"data":{"object":{%s,"metadata":{"order_id":"O17"}}}}`,
		id, kind, account, apiVersion, fields)
}
