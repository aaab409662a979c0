// Package text makes strings fit for a database's text columns, which refuse
// NUL and invalid UTF-8.
package text

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Limits, in bytes.
const (
	MaxName   = 255  // a tenant, provider, type, action or destination
	MaxKey    = 1024 // an event id, subject, instance, key or receipt
	MaxReason = 2048
)

// Check says why s cannot be stored unchanged as the named field, if it cannot.
// Identities are checked rather than cleaned, which could make two of them one.
func Check(field, s string, limit int) error {
	switch {
	case len(s) > limit:
		return fmt.Errorf("%s is %d bytes long; the limit is %d", field, len(s), limit)
	case !storable(s):
		return fmt.Errorf("%s holds NUL or invalid UTF-8", field)
	}
	return nil
}

// Require is [Check] for a field that must not be empty.
func Require(field, s string, limit int) error {
	if s == "" {
		return fmt.Errorf("%s is empty", field)
	}
	return Check(field, s, limit)
}

// Clean replaces whatever cannot be stored with U+FFFD.
func Clean(s string) string {
	if storable(s) {
		return s
	}
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}

// Clip cleans s and cuts it to about limit bytes.
func Clip(s string, limit int) string {
	if len(s) > limit {
		s = strings.ToValidUTF8(s[:limit], "") + "…"
	}
	return Clean(s)
}

func storable(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }
