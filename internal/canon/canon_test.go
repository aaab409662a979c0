package canon_test

import (
	"testing"

	"github.com/tillhook/tillhook/internal/canon"
)

func TestDigestDependsOnMeaningAlone(t *testing.T) {
	meanings := [][]string{
		{`{"a":1,"b":["é<"]}`, "{\r\n\t\"b\": [ \"\\u00e9\\u003c\" ],\r\n\t\"\\u0061\": 1\r\n}\n"},
		{`{"a":1}`}, {`{"a":"1"}`}, {`{"a":1,"b":null}`}, {`[1,2]`}, {`[2,1]`},
		{`9007199254740992`}, {`9007199254740993`},
		{`{"a":1}}`}, {`{"a":1}]x`}, {`{"a":1} {"a":2}`},
		{"\"caf\xe9\""}, {"\"caf\xe8\""},
		{``}, {`a=1`}, {`a=1 `},
	}
	seen := map[string]string{}
	for _, texts := range meanings {
		digest := string(canon.Digest([]byte(texts[0])))
		if other, ok := seen[digest]; ok {
			t.Errorf("%q and %q have one digest", texts[0], other)
		}
		seen[digest] = texts[0]
		for _, text := range texts[1:] {
			if string(canon.Digest([]byte(text))) != digest {
				t.Errorf("%q and %q differ", texts[0], text)
			}
		}
	}
}
