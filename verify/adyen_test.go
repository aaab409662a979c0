package verify_test

import (
	"strings"
	"testing"
)

const adyenPair = `{"live":"false","notificationItems":[
	{"NotificationRequestItem":{"amount":{"currency":"EUR","value":100},"eventCode":"CAPTURE","pspReference":"A","success":"true"}},
	{"NotificationRequestItem":{"amount":{"currency":"EUR","value":200},"eventCode":"CAPTURE","pspReference":"B","success":"true"}}]}`

func TestAdyenRefusesWhatAHandlerWouldReadOtherwise(t *testing.T) {
	p := named("adyen")
	signed := string(p.request(t, adyenPair).Body)
	for name, edit := range map[string][2]string{
		"second item changed":   {`200`, `201`},
		"unsigned item added":   {`[`, `[{"NotificationRequestItem":{"pspReference":"C"}},`},
		"amount in other case":  {`"eventCode"`, `"Amount":{"value":1},"eventCode"`},
		"value in other case":   {`100`, `100,"VALUE":1`},
		"success with a long s": {`"success":"true"`, `"success":"true","ſuccess":"false"`},
		"absent field added":    {`"eventCode"`, `"MerchantReference":"order-2","eventCode"`},
		"amount repeated":       {`"amount"`, `"amount":{"value":1},"amount"`},
		"item repeated":         {`{"NotificationRequestItem"`, `{"NotificationRequestItem":{"merchantReference":"x"},"NotificationRequestItem"`},
		"list in other case":    {`]}`, `],"NotificationItems":[]}`},
	} {
		t.Run(name, func(t *testing.T) {
			wantOutcome(t, p.verifier(t), post(strings.Replace(signed, edit[0], edit[1], 1)), "signature")
		})
	}
	wantOutcome(t, p.verifier(t), post(signed), "accepted")
	wantOutcome(t, p.verifier(t), post(`{"notificationItems":[]}`), "signature")
}

func TestAdyenTextMovedAcrossAColonGivesNoEvent(t *testing.T) {
	p := named("adyen")
	moved := strings.NewReplacer(`"Acme"`, `"Acme:order"`, `"order:7`, `"7`).Replace(string(p.request(t, p.body).Body))
	result, err := p.verifier(t).Verify(t.Context(), post(moved))
	must(t, err)
	if result.Malformed == "" || result.Reply != "[accepted]" {
		t.Errorf("got %d events and reply %q, want malformed and accepted", len(result.Events), result.Reply)
	}
}

func TestAdyenFormAndSOAPAreNamedAsTheFault(t *testing.T) {
	for _, body := range []string{"eventCode=CAPTURE&pspReference=A", "<soap:Envelope><pspReference>A</pspReference></soap:Envelope>"} {
		wantOutcome(t, named("adyen").verifier(t), post(body), "media_type")
	}
}
