package postgres

import (
	"encoding/hex"
	"strconv"

	"github.com/lib/pq"

	"github.com/tillhook/tillhook/store"
)

// appendLiteral appends arg as a quoted constant, which stays data whatever it
// holds and however standard_conforming_strings is set.
func appendLiteral(script []byte, arg any) []byte {
	switch v := arg.(type) {
	case string:
		return append(script, pq.QuoteLiteral(v)...)
	case store.ID:
		return append(hex.AppendEncode(append(script, `E'\\x`...), v[:]), '\'')
	case []byte:
		return append(hex.AppendEncode(append(script, `E'\\x`...), v), '\'')
	}
	return append(appendScalar(append(script, '\''), arg), '\'')
}

// array returns the text form of an array of n elements.
func array(n int, element func(i int) any) string {
	text := make([]byte, 0, 16*n)
	separator := byte('{')
	for i := range n {
		text, separator = append(text, separator), ','
		switch v := element(i).(type) {
		case string:
			text = append(text, '"')
			for _, c := range []byte(v) {
				if c == '"' || c == '\\' {
					text = append(text, '\\')
				}
				text = append(text, c)
			}
			text = append(text, '"')
		case store.ID:
			text = hex.AppendEncode(append(text, `\\x`...), v[:])
		default:
			text = appendScalar(text, v)
		}
	}
	return string(append(text, '}'))
}

func appendScalar(text []byte, arg any) []byte {
	if b, ok := arg.(bool); ok {
		return strconv.AppendBool(text, b)
	}
	return strconv.AppendInt(text, arg.(int64), 10)
}

// parameter returns arg as a driver takes it.
func parameter(arg any) any {
	if id, ok := arg.(store.ID); ok {
		return id[:]
	}
	return arg
}
