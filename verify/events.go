package verify

import (
	"encoding/json"
	"net/url"

	"github.com/tillhook/tillhook"
)

// everyField marks an event of which nothing is signed.
const everyField = FieldID | FieldType | FieldAccount | FieldEnvironment | FieldSubject | FieldRepresentation | FieldObject

// jsonBody makes a parser out of a function that reads a body known to be a JSON object.
func jsonBody(read func(r *Request, body value) Result) func(*Request) Result {
	return func(r *Request) Result {
		body, malformed := document(r.Body)
		if malformed != "" {
			return Result{Malformed: malformed}
		}
		return read(r, body)
	}
}

// single is the result of a request that carries one event, which may lack an id.
func single(deliveryID string, ev Event) Result {
	switch {
	case ev.Type == "":
		return Result{DeliveryID: deliveryID, Malformed: "the event has no type"}
	case ev.Object == nil:
		return Result{DeliveryID: deliveryID, Malformed: "the event has no object"}
	}
	return Result{DeliveryID: deliveryID, Events: []Event{ev}}
}

// identified is single for a provider that gives every event an id.
func identified(deliveryID string, ev Event) Result {
	if ev.ID == "" {
		return Result{DeliveryID: deliveryID, Malformed: "the event has no id"}
	}
	return single(deliveryID, ev)
}

// environment reads a provider's word for live or test. Any other says nothing.
func environment(word, live, test string) tillhook.Environment {
	switch word {
	case live:
		return tillhook.Live
	case test:
		return tillhook.Test
	}
	return ""
}

// reference is the object of an event that only names what to fetch.
func reference(id string) json.RawMessage { return marshal(map[string]string{"id": id}) }

// headerClaim reads the claimed account from a header.
func headerClaim(name string) func(*Request) string {
	return func(r *Request) string { return r.Header.Get(name) }
}

// bodyClaim reads the claimed account from a JSON body.
func bodyClaim(account func(body value) string) func(*Request) string {
	return func(r *Request) string {
		body, _ := document(r.Body)
		return account(body)
	}
}

// query tolerates the missing URL of a request that was put together for Parse.
func (r *Request) query() url.Values {
	if r.URL == nil {
		return nil
	}
	return r.URL.Query()
}
