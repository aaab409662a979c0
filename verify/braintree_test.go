package verify_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/tillhook/tillhook/verify"
	"github.com/tillhook/tillhook/verify/verifytest"
)

func challenge(text string) *verify.Request {
	return &verify.Request{Method: http.MethodGet, URL: &url.URL{RawQuery: url.Values{"bt_challenge": {text}}.Encode()}}
}

func TestBraintreeChallengeSignsNoNotification(t *testing.T) {
	v := named("braintree").verifier(t)
	for _, text := range []string{"", "abc", "PG5vdGlmaWNhdGlvbj48a2luZD4=", strings.Repeat("a", 33), strings.Repeat("a", 20) + "\n"} {
		wantOutcome(t, v, challenge(text), "signature")
	}
	text := strings.Repeat("ab", 12)
	answer, err := v.Verify(t.Context(), challenge(text))
	if err != nil || !answer.Handshake {
		t.Fatalf("no handshake: %v", err)
	}
	wantOutcome(t, v, post(url.Values{"bt_signature": {answer.Reply}, "bt_payload": {text}}.Encode()), "signature")
}

func TestBraintreeFindsItsPairAndForgivesALostNewline(t *testing.T) {
	p := named("braintree")
	form, err := url.ParseQuery(string(p.request(t, p.body).Body))
	must(t, err)
	form.Set("bt_signature", "someone|00ff&"+form.Get("bt_signature")+"&junk")
	form.Set("bt_payload", strings.TrimSpace(form.Get("bt_payload")))
	wantOutcome(t, p.verifier(t), post(form.Encode()), "accepted")
	wantOutcome(t, p.verifier(t), sign(t, verifytest.Braintree("someone", secret), p.body), "signature")
}

func TestBraintreeXMLBecomesTypedJSON(t *testing.T) {
	ev := named("braintree").event(t, `<notification><kind>k</kind><subject><subscription>
		<id>007</id><price>10.00</price><cycle type="integer">9007199254740993</cycle><trial type="boolean">false</trial>
		<note nil="true"/><add-ons type="array"></add-ons><tag>a</tag><tag>b &amp; c</tag>
		<transactions type="array"><transaction><id>t</id></transaction></transactions>
	</subscription></subject></notification>`)
	want := `{"add-ons":[],"cycle":9007199254740993,"id":"007","note":null,"price":"10.00","tag":["a","b \u0026 c"],"transactions":[{"id":"t"}],"trial":false}`
	if string(ev.Object) != want {
		t.Errorf("got  %s\nwant %s", ev.Object, want)
	}
}
