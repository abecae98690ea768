package authority

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/tokens"
)

// Format 1 sealed the same values with no field numbers. They are read so that
// a task that is under way during the upgrade keeps its authority.
const (
	ticketPurpose1    = "handle"
	authorityPurpose1 = "authority"
)

// cutFields fills each field from the next length-prefixed value, and returns what follows them.
func cutFields(b []byte, fields ...field) (rest []byte, ok bool) {
	for _, f := range fields {
		value, n := protowire.ConsumeBytes(b)
		if n < 0 || !f.set(value) {
			return nil, false
		}
		b = b[n:]
	}
	return b, true
}

func decodeTicket1(b []byte) (call.Ticket, error) {
	const size = len(call.Key{})
	if len(b) < 3*size {
		return call.Ticket{}, errMalformed
	}
	t := call.Ticket{ID: call.Key(b), Memory: call.Key(b[size:]), Subject: call.Key(b[2*size:])}
	rest, ok := cutFields(b[3*size:], field{text: &t.Agent}, field{text: &t.Chain})
	if !ok || len(rest)%size != 0 {
		return call.Ticket{}, errMalformed
	}
	for above := range slices.Chunk(rest, size) {
		t.Above = append(t.Above, call.Key(above))
	}
	t.Conversation, t.Turn = t.Memory, t.Chain
	return t, nil
}

func decodeAuthority1(b []byte) (authority, error) {
	if len(b) < 16 {
		return authority{}, errMalformed
	}
	var a flatAuthority
	o := &a.Origin
	a.Expiry, o.IssuedAt = time.UnixMicro(int64(binary.BigEndian.Uint64(b))), time.UnixMicro(int64(binary.BigEndian.Uint64(b[8:])))
	rest, ok := cutFields(b[16:], field{bytes: &a.ticket}, field{bytes: (*[]byte)(&o.Claims)}, field{text: &a.Call},
		field{text: &o.Subject.Issuer}, field{text: &o.Subject.ID}, field{text: &o.Token}, field{text: &o.Client},
		field{text: &a.scopes}, field{text: &a.path})
	if !ok || len(rest) > 0 {
		return authority{}, errMalformed
	}
	ticket, err := decodeTicket1(a.ticket)
	a.Ticket, a.Scopes, o.Path, o.TokenExpiry = ticket, tokens.NewScopes(a.scopes), strings.Fields(a.path), a.Expiry
	return a.authority, err
}
