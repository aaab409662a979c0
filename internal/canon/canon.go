// Package canon compares JSON by meaning: whitespace, key order and the
// spelling of strings do not count, and numbers keep every digit.
package canon

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"unicode/utf8"
)

// Digest is the same for two JSON texts of the same meaning. Bytes that are
// not JSON are digested as they are.
func Digest(data []byte) []byte {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	var value any
	// The decoder would overlook what follows the value, and make all invalid UTF-8 alike.
	if utf8.Valid(data) && json.Valid(data) && dec.Decode(&value) == nil {
		if sorted, err := json.Marshal(value); err == nil {
			data = sorted
		}
	}
	sum := sha256.Sum256(data)
	return sum[:]
}
