// Package retryafter reads the HTTP Retry-After header.
package retryafter

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Parse returns how long after now the header asks a client to wait. It reads
// an HTTP date or a number of seconds, with the fraction that some APIs send
// ("2.0"). A date in the past gives zero, and a wait too long for a Duration
// gives the longest one.
func Parse(header string, now time.Time) (time.Duration, bool) {
	header = strings.TrimSpace(header)
	if at, err := http.ParseTime(header); err == nil {
		return max(at.Sub(now), 0), true
	}
	// ParseFloat alone would also take signs, exponents and "Inf".
	if strings.TrimLeft(header, "0123456789.") != "" {
		return 0, false
	}
	seconds, err := strconv.ParseFloat(header, 64)
	switch nanos := seconds * float64(time.Second); {
	case nanos >= math.MaxInt64:
		return math.MaxInt64, true
	case err != nil:
		return 0, false
	default:
		return time.Duration(nanos), true
	}
}
