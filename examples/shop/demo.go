package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tillhook/tillhook/store"
)

const succeeded = "payment_intent.succeeded"

// A scene is one mishap, played on an order of its own.
type scene struct {
	title string
	play  func(ctx context.Context, s *stage, orderID string) error
	want  counts
	// timeline has the report show the order's whole timeline.
	timeline bool
}

// counts come from the shop's table, Tillhook's records and the warehouse's ledger.
type counts struct {
	status                            string
	events, effects, calls, shipments int
}

func (c counts) String() string {
	return fmt.Sprintf("%s; events %d, effects %d, warehouse calls %d, shipments %d", c.status, c.events, c.effects, c.calls, c.shipments)
}

func scenes() []scene {
	return []scene{{
		title: "Stripe delivers one payment twice",
		want:  counts{status: paid, events: 1, effects: 1, calls: 1, shipments: 1},
		play: func(ctx context.Context, s *stage, id string) error {
			payment := stripeEvent(succeeded, id, nil)
			return cmp.Or(s.place(ctx, id), s.deliver(ctx, payment), s.deliver(ctx, payment))
		},
	}, {
		title: `"processing" arrives after "succeeded"`,
		want:  counts{status: paid, events: 2, effects: 1, calls: 1, shipments: 1},
		play: func(ctx context.Context, s *stage, id string) error {
			err := cmp.Or(s.place(ctx, id), s.deliver(ctx, stripeEvent(succeeded, id, nil)))
			_, waitErr := s.await(ctx, id, history.atRest)
			return cmp.Or(err, waitErr, s.deliver(ctx, stripeEvent("payment_intent.processing", id, nil)))
		},
	}, {
		title: "The payment arrives before its order exists",
		want:  counts{status: paid, events: 1, effects: 1, calls: 1, shipments: 1},
		play: func(ctx context.Context, s *stage, id string) error {
			if err := s.deliver(ctx, stripeEvent(succeeded, id, nil)); err != nil {
				return err
			}
			_, err := s.await(ctx, id, history.waiting)
			return cmp.Or(err, s.place(ctx, id))
		},
	}, {
		title: "A payment with a bad signature is answered 401",
		want:  counts{status: pending},
		play: func(ctx context.Context, s *stage, id string) error {
			return cmp.Or(s.place(ctx, id), s.deliverSigned(ctx, "whsec_guess", stripeEvent(succeeded, id, nil), http.StatusUnauthorized))
		},
	}, {
		title: "The warehouse ships, and its reply is lost",
		want:  counts{status: paid, events: 1, effects: 1, calls: 2, shipments: 1},
		play: func(ctx context.Context, s *stage, id string) error {
			s.warehouse.loseReply(id)
			return cmp.Or(s.place(ctx, id), s.deliver(ctx, stripeEvent(succeeded, id, nil)))
		},
	}, {
		title:    "Stripe's webhook never comes, and reconciliation recovers the payment",
		want:     counts{status: paid, events: 1, effects: 1, calls: 1, shipments: 1},
		timeline: true,
		play: func(ctx context.Context, s *stage, id string) error {
			return cmp.Or(s.place(ctx, id), s.withhold(ctx, stripeEvent(succeeded, id, nil)))
		},
	}}
}

func demoOnSQLite(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "tillhook-shop-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// The report says all that the warnings would.
	defer slog.SetLogLoggerLevel(slog.SetLogLoggerLevel(slog.LevelError))
	return demo(ctx, filepath.Join(dir, "shop.db"), scenes(), out)
}

// demo plays the scenes on an empty database, and fails unless each ends with the right counts.
func demo(ctx context.Context, db string, scenes []scene, out io.Writer) (err error) {
	s, err := newStage(ctx, db, builtInKeyWindow)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()

	for i, sc := range scenes {
		id := strconv.Itoa(1001 + i)
		fmt.Fprintf(out, "%d. %s\n", i+1, sc.title)
		if err := sc.play(ctx, s, id); err != nil {
			return err
		}
		h, got, err := s.outcome(ctx, id)
		if err != nil {
			return err
		}
		if !sc.timeline {
			h.print(out)
		} else if err := s.printTimeline(ctx, id, out); err != nil {
			return err
		}
		fmt.Fprintf(out, "   order %s is %v\n\n", id, got)
		if got != sc.want {
			return fmt.Errorf("order %s should be %v", id, sc.want)
		}
	}
	fmt.Fprintln(out, "Every paid order shipped once, and no other shipped.")
	return nil
}

// outcome waits until nothing more is going to happen to an order.
func (s *stage) outcome(ctx context.Context, orderID string) (history, counts, error) {
	h, err := s.await(ctx, orderID, history.atRest)
	if err != nil {
		return h, counts{}, err
	}
	o, err := readOrder(ctx, s.db, orderID)
	t := s.warehouse.tally(orderID)
	return h, counts{o.Status, len(h.events), len(h.effects), t.calls, t.shipments}, err
}

func (h history) print(out io.Writer) {
	line := func(name string, ref store.ID) {
		var steps []string
		for _, e := range h.log {
			switch {
			case e.Ref != ref:
			case e.Kind == store.ReceiptEntry:
				steps = append(steps, "settled as "+e.Token)
			case e.Reason != "":
				steps = append(steps, e.Outcome+" ("+e.Reason+")")
			default:
				steps = append(steps, e.Outcome)
			}
		}
		fmt.Fprintf(out, "   %-26s %s\n", name, strings.Join(steps, ", "))
	}
	for _, e := range h.events {
		line(e.Type, e.ID)
	}
	for _, op := range h.operations {
		line(op.Destination, op.ID)
	}
}
