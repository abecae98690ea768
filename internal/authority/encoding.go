package authority

import (
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/tokens"
)

// Tickets and authorities are numbered fields in protobuf's wire format. Each
// delegated call encodes one and decodes one or more, for which JSON is too slow.
// The version is part of the purpose that they are sealed for, so a value never
// opens as one of another version.
const (
	ticketPurpose    = "ticket/2"
	authorityPurpose = "authority/2"
)

// ticketSize is room for most tickets, in bytes.
const ticketSize = 256

var errMalformed = errors.New("a sealed value is malformed")

// A field is the place of one value: text, bytes, keys or a time.
type field struct {
	text  *string
	bytes *[]byte
	key   *call.Key
	keys  *[]call.Key
	time  *time.Time
}

// ticketFields lists t's fields by number, from 1. Add new ones at the end.
func ticketFields(t *call.Ticket) [9]field {
	return [...]field{
		{text: &t.Agent}, {key: &t.ID}, {key: &t.Memory}, {key: &t.Subject}, {text: &t.Chain},
		{key: &t.Conversation}, {text: &t.Turn}, {keys: &t.Above}, {keys: &t.Cancels},
	}
}

// flatAuthority has as text what an authority has as lists.
type flatAuthority struct {
	authority
	ticket       []byte
	scopes, path string
}

// fields lists a's fields by number, from 1. Add new ones at the end.
func (a *flatAuthority) fields() [15]field {
	o := &a.Origin
	return [...]field{
		{bytes: &a.ticket}, {text: &a.Call}, {text: &a.scopes}, {time: &a.Expiry},
		{text: &o.Subject.Issuer}, {text: &o.Subject.ID}, {bytes: (*[]byte)(&o.Claims)}, {time: &o.IssuedAt},
		{text: &o.Token}, {time: &o.TokenExpiry}, {text: &o.Client}, {text: &o.Starter}, {text: &o.Asked}, {text: &a.path},
		{text: &o.FormerID},
	}
}

func appendTicket(b []byte, t *call.Ticket) []byte {
	fields := ticketFields(t)
	return encode(b, fields[:])
}

func decodeTicket(b []byte) (t call.Ticket, err error) {
	fields := ticketFields(&t)
	err = decode(b, fields[:])
	return t, err
}

func encodeAuthority(a authority) []byte {
	flat := flatAuthority{a, appendTicket(make([]byte, 0, ticketSize), &a.Ticket), a.Scopes.String(), strings.Join(a.Origin.Path, " ")}
	fields := flat.fields()
	return encode(make([]byte, 0, 512+len(a.Origin.Claims)+len(a.Origin.Token)+len(a.Origin.Asked)), fields[:])
}

// decodeAuthority returns a value that refers to b.
func decodeAuthority(b []byte) (authority, error) {
	var flat flatAuthority
	fields := flat.fields()
	if err := decode(b, fields[:]); err != nil {
		return authority{}, err
	}
	ticket, err := decodeTicket(flat.ticket)
	flat.Ticket, flat.Scopes, flat.Origin.Path = ticket, tokens.NewScopes(flat.scopes), strings.Fields(flat.path)
	return flat.authority, err
}

func encode(b []byte, fields []field) []byte {
	for i, f := range fields {
		tagged := func() []byte { return protowire.AppendTag(b, protowire.Number(i+1), protowire.BytesType) }
		switch {
		case f.text != nil && *f.text != "":
			b = protowire.AppendString(tagged(), *f.text)
		case f.bytes != nil && len(*f.bytes) > 0:
			b = protowire.AppendBytes(tagged(), *f.bytes)
		case f.key != nil:
			b = protowire.AppendBytes(tagged(), f.key[:])
		case f.keys != nil:
			for _, key := range *f.keys {
				b = protowire.AppendBytes(tagged(), key[:])
			}
		case f.time != nil && !f.time.IsZero():
			var micros [8]byte
			b = protowire.AppendBytes(tagged(), protowire.AppendFixed64(micros[:0], uint64(f.time.UnixMicro())))
		}
	}
	return b
}

// decode refuses a field that it does not know: it could be a restriction that a newer replica wrote.
func decode(b []byte, fields []field) error {
	for len(b) > 0 {
		number, kind, n := protowire.ConsumeTag(b)
		if n < 0 || kind != protowire.BytesType || int(number) > len(fields) {
			return errMalformed
		}
		value, size := protowire.ConsumeBytes(b[n:])
		if size < 0 || !fields[number-1].set(value) {
			return errMalformed
		}
		b = b[n+size:]
	}
	return nil
}

// set reports whether the value fits the field.
func (f field) set(value []byte) bool {
	isKey := len(value) == len(call.Key{})
	switch {
	case f.text != nil:
		*f.text = string(value)
	case f.bytes != nil:
		*f.bytes = value
	case f.key != nil && isKey:
		*f.key = call.Key(value)
	case f.keys != nil && isKey:
		*f.keys = append(*f.keys, call.Key(value))
	case f.time != nil && len(value) == 8:
		micros, _ := protowire.ConsumeFixed64(value)
		*f.time = time.UnixMicro(int64(micros))
	default:
		return false
	}
	return true
}
