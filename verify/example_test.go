package verify_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/tillhook/tillhook/verify"
	"github.com/tillhook/tillhook/verify/verifytest"
)

func ExampleMiddleware() {
	stripe, err := verify.Stripe(verify.Config{Secrets: []string{"whsec_example"}})
	if err != nil {
		log.Fatal(err)
	}
	handler := verify.Middleware(stripe)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		result, _ := verify.FromContext(r.Context())
		for _, ev := range result.Events {
			fmt.Println(ev.Type, ev.Subject, string(ev.Object))
		}
	}))

	body := []byte(`{"id":"evt_1","type":"charge.succeeded","data":{"object":{"id":"ch_1","amount":500}}}`)
	for _, secret := range []string{"whsec_example", "whsec_guessed"} {
		request, err := verifytest.Stripe(secret).Request(context.Background(), "/webhooks/stripe", body)
		if err != nil {
			log.Fatal(err)
		}
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		fmt.Println(response.Code)
	}
	// Output:
	// charge.succeeded ch_1 {"id":"ch_1","amount":500}
	// 200
	// 401
}

// Each site has a secret of its own, so one cannot speak for another.
func ExampleConfig_lookup() {
	secrets := map[string][]string{
		"https://hats.example/":  {"the hat shop's secret"},
		"https://boots.example/": {"the boot shop's secret"},
	}
	woo, err := verify.WooCommerce(verify.Config{
		Lookup: func(_ context.Context, claim verify.Claim) (verify.Merchant, error) {
			return verify.Merchant{Account: claim.Account, Secrets: secrets[claim.Account]}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	for _, site := range []string{"https://hats.example/", "https://boots.example/"} {
		request, err := verifytest.WooCommerce("the hat shop's secret", site, "order.deleted").Sign("/webhooks/woo", []byte(`{"id":7}`))
		if err != nil {
			log.Fatal(err)
		}
		result, err := woo.Verify(context.Background(), request)
		if err != nil {
			fmt.Println(verify.Refusal(err))
			continue
		}
		fmt.Println("from", result.Account)
	}
	// Output:
	// from https://hats.example/
	// 401 signature
}
