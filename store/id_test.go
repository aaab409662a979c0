package store_test

import (
	"strings"
	"testing"

	"github.com/tillhook/tillhook/store"
)

func TestPartsOfAnIDCannotRunTogether(t *testing.T) {
	seen := map[store.ID][]string{}
	for _, parts := range [][]string{{}, {""}, {"", ""}, {"ab"}, {"a", "b"}, {"ab", ""}, {"", "ab"}, {"a:b", "c"}, {"a", "b:c"}, {"a\x01b"}} {
		id := store.NewID(parts...)
		if other, ok := seen[id]; ok {
			t.Errorf("%q and %q have one id", parts, other)
		}
		seen[id] = parts
	}
}

// Stored ids would be orphaned by any change of the hash.
func TestIDIsTheSameInEveryRelease(t *testing.T) {
	const want = "ea1cc672b17a5c99d273503a298965ef39b3616d" // printf '\1a\2bc' | sha256sum
	if got := store.NewID("a", "bc").String(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestParseIDTakesAnIDAsItIsPasted(t *testing.T) {
	id := store.NewID("a")
	for _, s := range []string{id.String(), " " + id.String() + "\r\n", strings.ToUpper(id.String())} {
		if got, err := store.ParseID(s); got != id || err != nil {
			t.Errorf("%q: got %v, %v", s, got, err)
		}
	}
	for _, s := range []string{"", id.String()[2:], id.String() + "00", "evt_1"} {
		if _, err := store.ParseID(s); err == nil {
			t.Errorf("%q was accepted", s)
		}
	}
}
