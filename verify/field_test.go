package verify_test

import (
	"testing"

	"github.com/tillhook/tillhook/verify"
)

func TestFieldReadsAScalarAtAPath(t *testing.T) {
	ev := verify.Event{Object: []byte("\n " + `{"id":9007199254740993,"paid":true,"note":null,"metadata":{"order_id":"\u00e9-7"}}`)}
	for path, want := range map[string]string{
		"id": "9007199254740993", "paid": "true", "metadata.order_id": "é-7",
		"note": "", "metadata": "", "id.deeper": "", "absent": "",
	} {
		if got := ev.Field(path); got != want {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}
}
