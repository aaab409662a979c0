package sqlstore

import (
	"context"
	"sync/atomic"
	"time"
)

const resample = 5 * time.Second

// A clock tells the database's time without a round trip, by adding the time
// that has passed here to a recent reading.
type clock struct{ last atomic.Pointer[reading] }

type reading struct{ there, here time.Time }

func (c *clock) now() time.Time {
	r := c.last.Load()
	return r.there.Add(time.Since(r.here)).Truncate(time.Microsecond).UTC()
}

// stale consults the wall clock too, as the monotonic one stops while a machine is suspended.
func (c *clock) stale() bool {
	r := c.last.Load()
	return r == nil || time.Since(r.here) > resample || time.Since(r.here.Round(0)).Abs() > resample
}

func (c *clock) sample(ctx context.Context, s Session) error {
	asked := time.Now()
	there, err := s.Now(ctx)
	if err != nil {
		return err
	}
	here := time.Now()
	trip := here.Sub(asked)
	there = there.Add(trip / 2)
	// A reading that agrees within its own error would only add jitter.
	if r := c.last.Load(); r != nil {
		if expected := r.there.Add(here.Sub(r.here)); expected.Sub(there).Abs() <= trip {
			there = expected
		}
	}
	c.last.Store(&reading{there: there, here: here})
	return nil
}
