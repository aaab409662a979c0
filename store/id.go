package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
)

// ID names a record. It is a hash of the record's identity, so it is the same
// in every process and after a restore. As text it is 40 hexadecimal digits.
type ID [20]byte

// NewID hashes the parts of an identity. Each is prefixed with its length, so
// parts cannot run together.
func NewID(parts ...string) ID {
	buf := make([]byte, 0, 256)
	for _, p := range parts {
		buf = binary.AppendUvarint(buf, uint64(len(p)))
		buf = append(buf, p...)
	}
	sum := sha256.Sum256(buf)
	return ID(sum[:len(ID{})])
}

// Under returns id with its first six bytes taken from name, so that the primary
// key finds it by that name. An effect's id must be under its subject, and an
// event's under the provider's id, if there is one.
func (id ID) Under(name string) ID {
	prefix := NewID(name)
	copy(id[:6], prefix[:])
	return id
}

// ParseID reads the form that [ID.String] writes.
func ParseID(s string) (ID, error) {
	var id ID
	err := id.UnmarshalText([]byte(s))
	return id, err
}

// IsZero reports whether id names nothing.
func (id ID) IsZero() bool { return id == ID{} }

// Compare orders ids as the database does.
func (id ID) Compare(other ID) int { return bytes.Compare(id[:], other[:]) }

// Int64 is a 64-bit hash of the same identity, for lanes and locks. It is never zero.
func (id ID) Int64() int64 { return int64(binary.BigEndian.Uint64(id[12:])) | 1 } //nolint:gosec // any bit pattern will do

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(s []byte) error {
	raw, err := hex.AppendDecode(nil, bytes.TrimSpace(s))
	if err != nil || len(raw) != len(id) {
		return errors.New("store: an id is 40 hexadecimal digits")
	}
	*id = ID(raw)
	return nil
}

// Scan implements [database/sql.Scanner] for the binary form that a store keeps.
// NULL is the zero id.
func (id *ID) Scan(src any) error {
	raw, ok := src.([]byte)
	switch {
	case src == nil:
		*id = ID{}
	case ok && len(raw) == len(id):
		*id = ID(raw)
	default:
		return fmt.Errorf("store: cannot scan %T into an id", src)
	}
	return nil
}
