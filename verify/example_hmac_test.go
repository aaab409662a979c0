package verify_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tillhook/tillhook/verify"
	"github.com/tillhook/tillhook/verify/verifytest"
)

func gitHub(cfg verify.Config) (verify.Verifier, error) {
	return verify.HMAC(verify.HMACConfig{
		Config: cfg, Provider: "github", Header: "X-Hub-Signature-256", Prefix: "sha256=",
		Parse: func(r *verify.Request) verify.Result {
			return verify.Result{Events: []verify.Event{{
				ID:       r.Header.Get("X-GitHub-Delivery"),
				Type:     r.Header.Get("X-GitHub-Event"),
				Unsigned: verify.FieldID | verify.FieldType,
			}}}
		},
	})
}

// GitHub signs the body, and names the event in headers that it does not sign.
func ExampleHMAC() {
	github, err := gitHub(verify.Config{Secrets: []string{"a long random secret"}})
	if err != nil {
		log.Fatal(err)
	}

	request, err := verifytest.HMAC("a long random secret", "X-Hub-Signature-256", "sha256=").
		Header("X-GitHub-Delivery", "72d3162e").
		Header("X-GitHub-Event", "sponsorship").
		Sign("/webhooks/github", []byte(`{"action":"created"}`))
	if err != nil {
		log.Fatal(err)
	}
	result, err := github.Verify(context.Background(), request)
	if err != nil {
		log.Fatal(err)
	}
	ev := result.Events[0]
	fmt.Println(ev.ID, ev.Type, string(ev.Object))
	fmt.Println("unsigned:", ev.Unsigned)
	// Output:
	// 72d3162e sponsorship {"action":"created"}
	// unsigned: id, type
}
