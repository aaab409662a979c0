package drill_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/outbox"
	"github.com/tillhook/tillhook/reconcile/drill"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/sqlite"
	"github.com/tillhook/tillhook/verify/verifytest"
)

func Example() {
	dir, _ := os.MkdirTemp("", "drill") // in a test, t.TempDir()
	defer os.RemoveAll(dir)

	report, err := drill.Run(context.Background(), drill.Plan{
		Open: func(ctx context.Context, name string) (store.Store, error) {
			return sqlite.Open(ctx, filepath.Join(dir, name+".db"), nil)
		},
		Inbox: func(store.Store, *http.Client) inbox.Config {
			return inbox.Config{Environment: tillhook.Test, Routes: routes()}
		},
		Endpoints: []drill.Endpoint{{
			Source: stripeSource("whsec_drill"), Sign: verifytest.Stripe("whsec_drill"), Forge: verifytest.Stripe("whsec_other"),
		}},
		Destinations: map[string]outbox.Destination{"warehouse": {KeyWindow: 24 * time.Hour}},
		Scenarios: []drill.Scenario{{
			Name:  "paid, then refunded",
			Setup: schema + `INSERT INTO orders (id) VALUES ('1001')`,
			Steps: []drill.Step{
				{Name: "payment", Body: paymentEvent("evt_1", "succeeded")},
				{Name: "refund", Body: refundEvent("evt_2", "re_1")},
			},
			Order:      `SELECT status FROM orders WHERE id = '1001'`,
			Want:       drill.Ending{State: "paid", Effects: map[string]int{"fulfil": 1, "refund": 1}, Ledger: map[string]int{"warehouse": 1}},
			Adjustment: drill.Step{Name: "another refund", Body: refundEvent("evt_3", "re_2")},
		}},
	})
	if err == nil {
		err = report.Err()
	}
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(len(report.Items), "items", report.Verdict)
	// Output: 26 items passed
}
