package inbox

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// Routes maps "provider:type" to a handler, as in "stripe:payment_intent.succeeded".
// A type that ends in "*" matches by prefix, as in "stripe:charge.*" or
// "shopify:*". An exact route goes before those, and a longer prefix before a shorter.
type Routes map[string]Handler

type router struct {
	routes   Routes
	patterns []string // the longest first
}

func newRouter(routes Routes) (*router, error) {
	for pattern, h := range routes {
		provider, eventType, _ := strings.Cut(pattern, ":")
		switch {
		case provider == "" || eventType == "" || strings.ContainsFunc(provider, isNotName) || strings.TrimSpace(eventType) != eventType:
			return nil, fmt.Errorf(`route %q is not a lower-case provider, a colon and a type, as in "stripe:charge.refunded"`, pattern)
		case strings.Contains(strings.TrimSuffix(pattern, "*"), "*"):
			return nil, fmt.Errorf(`route %q has a "*" that is not at the end of its type`, pattern)
		case h.load == nil:
			return nil, fmt.Errorf("route %q has no handler; make one with JSON, Fetch or HTTP", pattern)
		}
	}
	patterns := slices.SortedFunc(maps.Keys(routes), func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	return &router{routes: maps.Clone(routes), patterns: patterns}, nil
}

func isNotName(r rune) bool { return unicode.IsUpper(r) || unicode.IsSpace(r) }

// kind is what a route is matched against.
func kind(provider, eventType string) string { return provider + ":" + eventType }

// match returns the pattern that a kind of event takes, and its handler.
func (r *router) match(kind string) (pattern string, h Handler, ok bool) {
	if h, ok := r.routes[kind]; ok {
		return kind, h, true
	}
	for _, pattern := range r.patterns {
		if prefix, ok := strings.CutSuffix(pattern, "*"); ok && strings.HasPrefix(kind, prefix) {
			return pattern, r.routes[pattern], true
		}
	}
	return "", Handler{}, false
}
