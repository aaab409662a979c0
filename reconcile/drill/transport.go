package drill

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/internal/canon"
	"github.com/tillhook/tillhook/verify"
)

// A probe is a transport case: a delivery that is derived from a genuine one,
// and must change nothing.
type probe struct {
	name string
	// late puts it after the genuine delivery. The others come first, to show that they do not take its place.
	late bool
	// derive returns the delivery, or why this endpoint has no such case.
	derive func(ctx context.Context, genuine step) (*step, string)
}

func probes() []probe {
	return []probe{
		{name: "altered bytes", derive: altered},
		{name: "wrong secret", derive: forged},
		{name: "missing metadata", derive: unsigned},
		{name: "stale", derive: stale},
		{name: "malformed", derive: malformed},
		{name: "same id, changed content", derive: changed, late: true},
		{name: "look-alike in another account", derive: otherAccount},
		{name: "look-alike in another environment", derive: otherEnvironment},
	}
}

func altered(ctx context.Context, s step) (*step, string) {
	s.Want, s.sign = Refused, func(r *verify.Request, at time.Time) error {
		err := s.endpoint.Sign(r, at)
		r.Body = bytes.Clone(r.Body)
		r.Body[len(r.Body)/2] ^= 1
		return err
	}
	if _, err := s.verify(ctx); err == nil && s.events[0].Unsigned != 0 {
		return nil, "the provider's signature does not cover the whole body"
	}
	return &s, ""
}

func forged(_ context.Context, s step) (*step, string) {
	s.Want, s.sign = Refused, s.endpoint.Forge
	return &s, ""
}

func unsigned(_ context.Context, s step) (*step, string) {
	s.Want, s.Header = Refused, http.Header{"Content-Type": s.Header["Content-Type"]}
	s.sign = func(*verify.Request, time.Time) error { return nil }
	return &s, ""
}

func stale(ctx context.Context, s step) (*step, string) {
	s.Want, s.sign = Refused, func(r *verify.Request, at time.Time) error { return s.endpoint.Sign(r, at.AddDate(0, -1, 0)) }
	if _, err := s.verify(ctx); !errors.Is(err, verify.ErrExpired) {
		return nil, "the verifier does not check a delivery's age, so an old one counts as a duplicate"
	}
	return &s, ""
}

func malformed(ctx context.Context, s step) (*step, string) {
	s.Want, s.Body = Malformed, s.Body[:(len(s.Body)+1)/2]
	if res, _ := s.verify(ctx); res.Malformed == "" && s.events[0].Unsigned.Has(verify.FieldObject) {
		return nil, "the provider does not sign the body as such"
	}
	return &s, ""
}

func changed(ctx context.Context, s step) (*step, string) {
	s.Want = Conflict
	return s.lookAlike(ctx, "no change to the fixture gives other content under the same id", func(genuine, ev verify.Event) bool {
		return ev.Account == genuine.Account && !bytes.Equal(content(ev), content(genuine))
	}, "{", `{"drill":1,`, "0", "1", "1", "2")
}

func content(ev verify.Event) []byte {
	if ev.Content == nil {
		return canon.Digest(ev.Object)
	}
	return canon.Digest(ev.Content)
}

func otherAccount(ctx context.Context, s step) (*step, string) {
	account := s.events[0].Account
	if account == "" {
		return nil, "the fixture names no account"
	}
	// A host that serves every account may let its handler turn the event down.
	s.Want, s.also = Ignored, Rejected
	return s.lookAlike(ctx, "no change to the fixture gives the same id in another account", func(genuine, ev verify.Event) bool {
		return ev.Account != genuine.Account
	}, account, "drill-"+account)
}

func otherEnvironment(ctx context.Context, s step) (*step, string) {
	s.Want = Ignored
	return s.lookAlike(ctx, "no change to the fixture gives the same id in the live environment", func(_, ev verify.Event) bool {
		return ev.Environment == tillhook.Live
	}, "false", "true", "true", "false", "test", "live", "sandbox", "production", "Sandbox", "Production", "-sandbox", "")
}

// lookAlike finds one edit, from pairs of old and new text, after which the
// verifier reads an event with the same id that differs as asked. So it needs to
// know no provider's format.
func (s step) lookAlike(ctx context.Context, otherwise string, differs func(genuine, ev verify.Event) bool, pairs ...string) (*step, string) {
	genuine := s.events[0]
	if genuine.ID == "" {
		return nil, "the provider gives its events no id"
	}
	for pair := range slices.Chunk(pairs, 2) {
		for edited := range s.edits(pair[0], pair[1]) {
			res, err := edited.verify(ctx)
			if err == nil && len(res.Events) > 0 && res.Events[0].ID == genuine.ID && differs(genuine, res.Events[0]) {
				return &edited, ""
			}
		}
	}
	return nil, otherwise
}

// maxEdits bounds the places in a body at which an edit is tried.
const maxEdits = 256

// edits yields copies of s that each have one occurrence of old replaced.
func (s step) edits(old, replacement string) iter.Seq[step] {
	return func(yield func(step) bool) {
		for _, name := range slices.Sorted(maps.Keys(s.Header)) {
			if value := s.Header.Get(name); strings.Contains(value, old) {
				edited := s
				edited.Header = s.Header.Clone()
				if edited.Header.Set(name, strings.Replace(value, old, replacement, 1)); !yield(edited) {
					return
				}
			}
		}
		rest := s.Body
		for range maxEdits {
			var found bool
			if _, rest, found = strings.Cut(rest, old); !found {
				return
			}
			edited := s
			if edited.Body = s.Body[:len(s.Body)-len(rest)-len(old)] + replacement + rest; !yield(edited) {
				return
			}
		}
	}
}
