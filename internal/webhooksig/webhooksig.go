// Package webhooksig is the symmetric Standard Webhooks signature, shared by
// the code that sends such webhooks and the code that receives them.
package webhooksig

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
	"time"
)

// ParseSecret returns the key in a secret: base64, usually after "whsec_".
// The error completes the phrase "the secret …" and quotes none of it.
func ParseSecret(secret string) ([]byte, error) {
	if strings.TrimSpace(secret) != secret {
		return nil, errors.New("begins or ends with white space; trim it where it is loaded")
	}
	encoded := strings.TrimRight(strings.TrimPrefix(secret, "whsec_"), "=")
	key, err := base64.RawStdEncoding.DecodeString(encoded)
	if err != nil || len(key) == 0 {
		return nil, errors.New(`is not "whsec_" followed by base64; copy the whole signing secret`)
	}
	return key, nil
}

// Sign returns the value of the Webhook-Signature header. The Webhook-Id header
// must hold id, and Webhook-Timestamp must hold at in Unix seconds.
func Sign(key []byte, id string, at time.Time, body []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(Preamble(id, strconv.FormatInt(at.Unix(), 10))))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// Preamble is what a signature covers ahead of the body.
func Preamble(id, timestamp string) string { return id + "." + timestamp + "." }
