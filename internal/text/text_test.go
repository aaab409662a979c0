package text_test

import (
	"strings"
	"testing"

	"github.com/tillhook/tillhook/internal/text"
)

func TestRefusalNamesTheFieldAndTheCause(t *testing.T) {
	for s, cause := range map[string]string{"": "empty", "ééé": "limit is 4", "a\x00": "NUL", "\xff": "UTF-8"} {
		if err := text.Require("tenant", s, 4); err == nil || !strings.Contains(err.Error(), "tenant") || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", s, err, cause)
		}
	}
	for _, s := range []string{"", "éé", " '\n"} {
		if err := text.Check("tenant", s, 4); err != nil {
			t.Errorf("%q: %v", s, err)
		}
	}
}

func TestClipLeavesStorableText(t *testing.T) {
	for s, want := range map[string]string{"": "", "éé": "éé", "abcde": "abcd…", "a漢字": "a漢…", "ab漢": "ab…", "a\x00\xff": "a\uFFFD\uFFFD"} {
		if got := text.Clip(s, 4); got != want {
			t.Errorf("%q: got %q, want %q", s, got, want)
		}
	}
}
