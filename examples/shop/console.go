package main

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/outbox"
	"github.com/tillhook/tillhook/reconcile/console"
)

// newConsole gives all rights to whoever knows one password. A real shop asks
// its own sign-in instead, so that the audit log has names that are proven.
func newConsole(in *inbox.Inbox, out *outbox.Outbox, token string) (http.Handler, error) {
	want := sha256.Sum256([]byte(token))
	return console.New(console.Config{Inbox: in, Outbox: out, Authorize: func(r *http.Request) (console.Operator, error) {
		name, password, _ := r.BasicAuth()
		if got := sha256.Sum256([]byte(password)); password == "" || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			return console.Operator{}, console.ErrPassword
		}
		if strings.TrimSpace(name) == "" {
			name = "operator"
		}
		return console.Operator{Name: name, AllTenants: true, Act: true, Payloads: true}, nil
	}})
}
