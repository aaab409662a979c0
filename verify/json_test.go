package verify

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode/utf8"
)

func FuzzJSONIsReadAsEncodingJSONReadsIt(f *testing.F) {
	for _, seed := range []string{
		`{"a":1,"a":"\u00e9\"\\","b":{"c":[1,"]}"]},"\u0064":null}`, ` { "n" : -1.5e3 , "t":true,"e":[ ] } `, `{"a":01}`, `{"a":"\ud800"}`, `[]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		doc, malformed := document(body)
		var want map[string]json.RawMessage
		err := json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &want)
		if valid := err == nil && want != nil; valid != (malformed == "") && !tooDeep(body) {
			t.Fatalf("malformed %q, but encoding/json says %v", malformed, err)
		}
		if malformed != "" || !utf8.Valid(body) {
			return
		}
		for name, raw := range want {
			if bytes.ContainsRune([]byte(name), utf8.RuneError) {
				continue // broken surrogates are in no name that is looked for
			}
			got := doc.get(name)
			if !bytes.Equal(got, raw) || !bytes.Equal(doc.object().get(name), raw) {
				t.Fatalf("%q is %s, want %s", name, got, raw)
			}
			var text string
			if json.Unmarshal(raw, &text) == nil && got.text() != text {
				t.Fatalf("%q reads %q, want %q", name, got.text(), text)
			}
			var elements []json.RawMessage
			_ = json.Unmarshal(raw, &elements)
			for _, element := range got.elements() {
				if len(elements) == 0 || !bytes.Equal(element, elements[0]) {
					t.Fatalf("%s has no element %s here", raw, element)
				}
				elements = elements[1:]
			}
			if len(elements) > 0 {
				t.Fatalf("elements of %s are missed", raw)
			}
		}
	})
}

func FuzzXMLBecomesJSONOrMalformed(f *testing.F) {
	f.Add([]byte(`<n><a type="array"><b type="integer">1</b></a><c nil="true"/><d>x</d><d type="boolean">true</d></n>`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if converted, malformed := xmlToJSON(text); json.Valid(converted) == (malformed != "") || tooDeep(converted) {
			t.Fatalf("got %s, malformed %q", converted, malformed)
		}
	})
}
