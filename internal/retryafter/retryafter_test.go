package retryafter_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/tillhook/tillhook/internal/retryafter"
)

func TestSecondsAndDatesAreReadAndNothingElse(t *testing.T) {
	now := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	for header, want := range map[string]time.Duration{
		"0":                              0,
		" 120\t":                         2 * time.Minute,
		"2.5":                            2500 * time.Millisecond,
		"99999999999":                    math.MaxInt64,
		strings.Repeat("9", 400):         math.MaxInt64,
		"Mon, 02 Mar 2026 12:01:30 GMT":  90 * time.Second,
		"Monday, 02-Mar-26 13:00:00 GMT": time.Hour,
		"Mon Mar  2 12:00:05 2026":       5 * time.Second,
		"Sun, 01 Mar 2026 12:00:00 GMT":  0,
	} {
		if got, ok := retryafter.Parse(header, now); !ok || got != want {
			t.Errorf("Parse(%q) = %v, %t; want %v", header, got, ok, want)
		}
	}
	for _, header := range []string{"", ".", "-1", "+1", "1e3", "Inf", "NaN", "0x10", "1.2.3", "5s", "soon"} {
		if got, ok := retryafter.Parse(header, now); ok {
			t.Errorf("Parse(%q) = %v; want a refusal", header, got)
		}
	}
}
