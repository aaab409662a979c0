package webhooksig

import (
	"strings"
	"testing"
	"time"
)

func TestSignatureMatchesOpenSSL(t *testing.T) {
	// printf 'msg_1.1800000000.{}' | openssl dgst -sha256 -hmac 'a test key' -binary | base64
	const want = "v1,FFEnaMn9Rmu9ndBMMGMR9zWczKpv6ygmrGJYHDCxwQo="
	for _, secret := range []string{"whsec_YSB0ZXN0IGtleQ==", "whsec_YSB0ZXN0IGtleQ", "YSB0ZXN0IGtleQ=="} {
		key, err := ParseSecret(secret)
		if got := Sign(key, "msg_1", time.Unix(1_800_000_000, 0), []byte("{}")); err != nil || got != want {
			t.Errorf("%s: got %s (error: %v), want %s", secret, got, err, want)
		}
	}
}

func TestMisloadedSecretIsRefusedWithoutBeingQuoted(t *testing.T) {
	for _, secret := range []string{"", "whsec_", "whsec_hush\n", " whsec_hush", "whsec_hush!", "whsk_hush"} {
		if _, err := ParseSecret(secret); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: %v", secret, err)
		}
	}
}
