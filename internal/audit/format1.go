package audit

import (
	"bytes"
	"math/bits"

	"google.golang.org/protobuf/encoding/protowire"
)

// This file reads what the first release wrote. Its records are fields 1 to 34
// in order, with no numbers, and with the same values as in format 2.
const lastFormat1Field = 34

func (v values) appendFormat1(b []byte) []byte {
	for number := protowire.Number(1); number <= lastFormat1Field; number++ {
		value := v[number]
		if len(value) == 0 && (number == timeField || number == statusField || number == durationField) {
			value = make([]byte, 8) // format 1 spells a zero out
		}
		b = protowire.AppendBytes(b, value)
	}
	return b
}

// readFormat1 reads one record of a batch: a bit for each field that differs
// from the record before, and then those fields.
func (v values) readFormat1(b []byte) (rest []byte, ok bool) {
	changed, n := protowire.ConsumeVarint(b)
	if n < 0 || changed >= 1<<lastFormat1Field {
		return nil, false
	}
	for b = b[n:]; changed != 0; changed &= changed - 1 {
		value, n := protowire.ConsumeBytes(b)
		if n < 0 {
			return nil, false
		}
		v[1+bits.TrailingZeros64(changed)], b = value, b[n:]
	}
	v.deriveKind()
	return b, true
}

// deriveKind fills in the kind and protocol, which format 1 did not store.
func (v values) deriveKind() {
	switch string(v[operationField]) {
	case "Approve", "Deny", "Revoke", "AcceptCard", "RotateKeys":
		v[kindField], v[protocolField] = []byte(KindAction), nil
	case "PushNotification":
		v[kindField], v[protocolField] = []byte(KindNotification), []byte("a2a")
	default:
		v[kindField], v[protocolField] = []byte(KindCall), []byte("a2a")
	}
}

// fitsFormat1 reports whether v says nothing that format 1 leaves unhashed.
// Otherwise anyone could add a newer field to an old line of an export.
func (v values) fitsFormat1() bool {
	derived := newValues()
	derived[operationField] = v[operationField]
	derived.deriveKind()
	for number := lastFormat1Field + 1; number < len(v); number++ {
		if len(v[number]) > 0 && !bytes.Equal(v[number], derived[number]) {
			return false
		}
	}
	return true
}

// format1Tag is the start of a hash, encrypted as one AES block.
func (k Key) format1Tag(h Hash) []byte {
	k.format1.Encrypt(h[:], h[:])
	return h[:tagSize]
}
