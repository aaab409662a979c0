package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// bodyHead opens a Stripe event and its object, which [bodyRest] closes.
func bodyHead(eventID string, p payment) string {
	return fmt.Sprintf(`{"id":%q,"object":"event","api_version":"2025-09-30.clover","created":1767225600,`+
		`"livemode":false,"type":%q,"data":{"object":{"id":%q,"amount":%d,"currency":"eur","metadata":{"order_id":%q}`,
		eventID, eventType, p.ID, p.Amount, p.Metadata.OrderID)
}

// bodyRest makes about size bytes of fields. As in a real payload, words repeat
// and ids do not, so it neither parses nor compresses unfairly well.
func bodyRest(random *rand.Rand, size int) []byte {
	words := strings.Fields(`address amount application balance billing brand capture card charge city
		confirmation country customer description details discount email exchange fee fingerprint funding
		invoice method network options outcome payment postal processing receipt review risk shipping
		source statement status tax transfer usage wallet`)
	word := func() string { return words[random.IntN(len(words))] }
	var b []byte
	for n := 0; len(b) < size-32; n++ {
		b = fmt.Appendf(b, `,"%s_%s_%d":`, word(), word(), n)
		switch random.IntN(8) {
		case 0, 1:
			b = append(b, "null"...)
		case 2:
			b = fmt.Append(b, random.IntN(2) == 0)
		case 3:
			b = fmt.Append(b, random.IntN(1e9))
		case 4:
			b = fmt.Appendf(b, `"%.2s_%s"`, word(), token(random, 24))
		case 5:
			b = fmt.Appendf(b, `"%s %s für %s"`, word(), word(), word())
		case 6:
			b = fmt.Appendf(b, `[%q,%q]`, word(), word())
		default:
			b = fmt.Appendf(b, `{"id":%q,"type":%q,"total":%d}`, token(random, 14), word(), random.IntN(1e5))
		}
	}
	return append(b, "}}}"...)
}

func token(random *rand.Rand, length int) string {
	const alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	b := make([]byte, length)
	for i := range b {
		b[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(b)
}
