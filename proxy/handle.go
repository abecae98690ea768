package proxy

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hopguard/hopguard/internal/call"
)

const (
	baggageKey = "hopguard"
	maxBaggage = 8192 // bytes and members, as in W3C Baggage
	maxMembers = 64
)

// A ticket is what a handle holds: the name of an authority, and of all else that
// must be read to judge a call under it, so that one trip to the store is enough.
type ticket struct {
	Agent   string     `json:"agent"` // whose authority it is
	ID      call.Key   `json:"id"`
	Memory  call.Key   `json:"memory"` // the taint of the agent's context
	Subject call.Key   `json:"subject"`
	Chain   string     `json:"chain"`
	Above   []call.Key `json:"above"` // the authorities that it came from
}

func (t *ticket) equal(u *ticket) bool {
	return t.ID == u.ID && t.Chain == u.Chain && t.Memory == u.Memory && slices.Equal(t.Above, u.Above)
}

func (t *ticket) encode() []byte {
	b := append(append(append(make([]byte, 0, 128), t.ID[:]...), t.Memory[:]...), t.Subject[:]...)
	b = protowire.AppendString(protowire.AppendString(b, t.Agent), t.Chain)
	for _, above := range t.Above {
		b = append(b, above[:]...)
	}
	return b
}

// decodeTicket is only for what has been unsealed, and so is whole.
func decodeTicket(b []byte) ticket {
	const size = len(call.Key{})
	agent, rest := cutField(b[3*size:])
	chain, rest := cutField(rest)
	t := ticket{ID: call.Key(b), Memory: call.Key(b[size:]), Subject: call.Key(b[2*size:]), Agent: string(agent), Chain: string(chain)}
	for above := range slices.Chunk(rest, size) {
		t.Above = append(t.Above, call.Key(above))
	}
	return t
}

func cutField(b []byte) (field, rest []byte) {
	field, n := protowire.ConsumeBytes(b)
	if n < 0 {
		return nil, nil
	}
	return field, b[n:]
}

// newHandle seals a ticket. To its agent the handle is random, and to another it is useless.
func (p *Proxy) newHandle(t *ticket) string {
	return base64.RawURLEncoding.EncodeToString(p.seal("handle", t.encode()))
}

// openHandle returns nil unless hopguard made the handle.
func (p *Proxy) openHandle(handle string) *ticket {
	sealed, err := base64.RawURLEncoding.DecodeString(handle)
	if err != nil {
		return nil
	}
	plain, err := p.unseal("handle", sealed)
	if err != nil {
		return nil
	}
	return new(decodeTicket(plain))
}

func (p *Proxy) seal(purpose string, plain []byte) []byte {
	nonce := make([]byte, p.sealer.NonceSize(), p.sealer.NonceSize()+len(plain)+p.sealer.Overhead())
	_, _ = rand.Read(nonce)
	return p.sealer.Seal(nonce, nonce, plain, []byte(purpose))
}

func (p *Proxy) unseal(purpose string, sealed []byte) ([]byte, error) {
	n := p.sealer.NonceSize()
	if len(sealed) < n {
		return nil, errors.New("sealed value is too short")
	}
	return p.sealer.Open(nil, sealed[:n], sealed[n:], []byte(purpose))
}

// ticketInBaggage returns the ticket of the calling agent's handle, if it sent one.
func (c *Call) ticketInBaggage() (found *ticket, err error) {
	handles, _ := splitBaggage(c.r.Header["Baggage"])
	for _, handle := range handles {
		t := c.p.openHandle(handle)
		if t != nil && c.caller == nil && c.token == nil {
			// Served as anonymous, the agent would read the reply unfenced and stay untainted.
			return nil, refuse(unauthenticated, "baggage alone does not say who is calling: forward the token too, or use the calling agent's `identity`")
		}
		if t == nil || t.Agent != c.callerName() {
			continue
		}
		if found != nil && found.ID != t.ID {
			return nil, refuse(delegationDenied, "the baggage has the handles of two tasks; send the one that this call is for")
		}
		found = t
	}
	return found, nil
}

// baggage is the agent's own handle, and the caller's members but for any handle:
// the agent would send a planted one onward, and act for another user.
func (c *Call) baggage() string {
	_, members := splitBaggage(c.r.Header["Baggage"])
	if c.handle != "" {
		members = slices.Insert(members, 0, baggageKey+"="+c.handle)
	}
	size := 0
	for i, member := range members {
		if size += len(member) + 1; size > maxBaggage || i == maxMembers {
			members = members[:i]
			break
		}
	}
	return strings.Join(members, ",")
}

func splitBaggage(headers []string) (handles, others []string) {
	for _, header := range headers {
		for member := range strings.SplitSeq(header, ",") {
			key, value, ok := strings.Cut(member, "=")
			key, err := url.QueryUnescape(key) // as Python's OpenTelemetry reads it
			if !ok || err != nil {
				continue
			}
			if value, _, _ = strings.Cut(value, ";"); strings.EqualFold(strings.TrimSpace(key), baggageKey) {
				handles = append(handles, strings.TrimSpace(value))
			} else {
				others = append(others, strings.TrimSpace(member))
			}
		}
	}
	return handles, others
}
