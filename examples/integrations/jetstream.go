package integrations

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tillhook/tillhook/outbox"
)

// JetStream publishes each operation to a subject of stream. The stream drops a
// message whose id it has seen within its Duplicates window, so a publish whose
// acknowledgement was lost is sent again for that long, and held after it.
func JetStream(js jetstream.JetStream, stream jetstream.Stream, subject string) outbox.Destination {
	config := stream.CachedInfo().Config
	return outbox.Destination{
		KeyWindow: config.Duplicates,
		Send: func(ctx context.Context, call *outbox.Call) (outbox.Receipt, error) {
			ack, err := js.Publish(ctx, subject, call.Params, jetstream.WithMsgID(call.IdempotencyKey), jetstream.WithExpectStream(config.Name))
			switch {
			case errors.Is(err, jetstream.ErrNoStreamResponse):
				return outbox.Receipt{}, outbox.NotDone(err) // nothing was listening
			case err != nil:
				return outbox.Receipt{}, err
			}
			return outbox.Receipt{Ref: fmt.Sprintf("%s/%d", ack.Stream, ack.Sequence)}, nil
		},
	}
}
