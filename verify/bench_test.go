package verify_test

import (
	"fmt"
	"strings"
	"testing"
)

// grown returns p's body at about size bytes, filled with line items, since one
// long string would flatter the parsers.
func (p provider) grown(size int) string {
	opening, item, closing := `","items":[`, `{"sku":"A-%06d","quantity":2,"price":{"amount":1250,"currency":"eur"},"gift":false},`, `{}],"end":"`
	switch p.name {
	case "braintree":
		opening, item, closing = `</order-id><items type="array">`, `<item><sku>A-%06d</sku><quantity type="integer">2</quantity><amount>12.50</amount></item>`, `</items><order-id>`
	case "mollieclassic":
		opening, item, closing = "", "%06d", ""
	}
	var items strings.Builder
	for i := 0; len(p.body)+items.Len() < size; i++ {
		fmt.Fprintf(&items, item, i)
	}
	return strings.Replace(p.body, "PADDING", opening+items.String()+closing, 1)
}

func BenchmarkVerify(b *testing.B) {
	for _, p := range providers {
		for _, size := range []struct {
			name  string
			bytes int
		}{{"1KB", 1000}, {"1MB", 1_000_000}} {
			b.Run(p.name+"/"+size.name, func(b *testing.B) {
				v, r := p.verifier(b), p.request(b, p.grown(size.bytes))
				wantOutcome(b, v, r, "accepted") // also fetches PayPal's certificate
				b.SetBytes(int64(len(r.Body)))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := v.Verify(b.Context(), r); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
