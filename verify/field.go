package verify

import (
	"bytes"
	"strings"
)

// Field returns the string, number or boolean at a dotted path in the event's
// Object, such as "metadata.order_id", or "" if there is none. A number keeps
// every digit.
func (e Event) Field(path string) string {
	return value(bytes.TrimSpace(e.Object)).get(strings.Split(path, ".")...).text()
}
