package verify

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"
	"iter"
	"strconv"
	"strings"
	"time"
)

func errNoMatch() error {
	return fmt.Errorf("%w: no secret matches; check that the secret is this endpoint's, and that nothing rewrites the body", ErrSignature)
}

func errHeader(name string) error {
	return fmt.Errorf("%w: the %s header is missing or unreadable", ErrSignature, name)
}

// signatures are the alternatives that a request offers. One match is enough.
type signatures [][]byte

// add keeps text if it is hex or base64. Providers add new kinds of signature
// beside the old, so one that cannot be read is skipped, not refused.
func (s *signatures) add(text string) {
	sig, err := hex.DecodeString(text)
	if err != nil {
		sig, err = base64.StdEncoding.Strict().DecodeString(text)
	}
	if err == nil && len(sig) > 0 {
		*s = append(*s, sig)
	}
}

// match compares in constant time, and hashes the message once for each key
// however many signatures there are.
func (s signatures) match(newHash func() hash.Hash, keys []key, message ...[]byte) error {
	for _, k := range keys {
		want := mac(newHash, k.bytes, message...)
		for _, got := range s {
			if hmac.Equal(got, want) {
				return nil
			}
		}
	}
	return errNoMatch()
}

// over is the proof that the signatures are HMACs of the preamble and then the body.
func (s signatures) over(newHash func() hash.Hash, preamble string, body []byte) proof {
	return proof{check: func(_ context.Context, keys []key) error {
		return s.match(newHash, keys, []byte(preamble), body)
	}}
}

func mac(newHash func() hash.Hash, key []byte, message ...[]byte) []byte {
	h := hmac.New(newHash, key)
	for _, part := range message {
		h.Write(part)
	}
	return h.Sum(nil)
}

// headerItems yields the items of a header that may repeat, or hold a list.
func headerItems(r *Request, name, separator string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range r.Header.Values(name) {
			for item := range strings.SplitSeq(line, separator) {
				if !yield(strings.TrimSpace(item)) {
					return
				}
			}
		}
	}
}

// headerSignatures reads a header that holds nothing but signatures, each after prefix.
func headerSignatures(r *Request, name, prefix string) (signatures, error) {
	var sigs signatures
	for item := range headerItems(r, name, ",") {
		if text, ok := strings.CutPrefix(item, prefix); ok {
			sigs.add(text)
		}
	}
	if len(sigs) == 0 {
		return nil, errHeader(name)
	}
	return sigs, nil
}

// bodyHMAC is the commonest scheme: one header holds the HMAC of the body.
func bodyHMAC(newHash func() hash.Hash, header, prefix string) proofFunc {
	return func(r *Request) (proof, error) {
		sigs, err := headerSignatures(r, header, prefix)
		return sigs.over(newHash, "", r.Body), err
	}
}

// stampedHeader describes a header such as "t=1700000000,v1=5257a8…".
type stampedHeader struct {
	name, separator, timeKey, signatureKey string
}

// read returns the signatures, and the timestamp both as signed and as a time.
func (h stampedHeader) read(r *Request) (sigs signatures, stamp string, at time.Time, err error) {
	for item := range headerItems(r, h.name, h.separator) {
		switch name, text, _ := strings.Cut(item, "="); name {
		case h.timeKey:
			stamp = text
		case h.signatureKey:
			sigs.add(text)
		}
	}
	at, ok := unixTime(stamp)
	if !ok || len(sigs) == 0 {
		return nil, "", time.Time{}, errHeader(h.name)
	}
	return sigs, stamp, at, nil
}

// bodyHMAC is the scheme that signs the timestamp, then joint, then the body.
func (h stampedHeader) bodyHMAC(joint string) proofFunc {
	return func(r *Request) (proof, error) {
		sigs, stamp, at, err := h.read(r)
		p := sigs.over(sha256.New, stamp+joint, r.Body)
		p.sentAt = at
		return p, err
	}
}

// unixTime reads seconds, or milliseconds if seconds would be over 3,000 years away.
func unixTime(stamp string) (time.Time, bool) {
	n, err := strconv.ParseInt(stamp, 10, 64)
	if n >= 1e11 {
		return time.UnixMilli(n), err == nil
	}
	return time.Unix(n, 0), err == nil && n >= 0
}
