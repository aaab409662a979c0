package telemetry

import (
	"context"
	"time"

	"github.com/tillhook/tillhook/store"
)

// Writable returns an error unless the store takes a write within timeout. The
// write matches no row, so it changes nothing, yet a read-only database refuses it.
func Writable(ctx context.Context, db store.Store, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return db.Write(ctx, func(ctx context.Context, r store.Records) error {
		return r.Delete(ctx, store.Document{Kind: "health", Key: "probe", Revision: 1})
	})
}
