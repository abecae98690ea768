package proxy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

// maxLife bounds an authority that its owner does not renew.
const maxLife = tokens.MaxHopLife

// An authority is what an agent may pass on while it works on one task.
type authority struct {
	Ticket ticket
	Call   string // that gave it, or last renewed it
	From   origin
	Scopes tokens.Scopes
	Expiry time.Time
}

// encode writes fields in order. Each delegated call does this once and decodes one or more, for which JSON is too slow.
func (a *authority) encode() []byte {
	f := &a.From
	b := make([]byte, 0, 384+len(f.Claims)+len(f.Token))
	for _, t := range [...]time.Time{a.Expiry, f.IssuedAt} {
		b = binary.BigEndian.AppendUint64(b, uint64(t.UnixMicro()))
	}
	b = protowire.AppendBytes(protowire.AppendBytes(b, a.Ticket.encode()), f.Claims)
	for _, s := range [...]string{a.Call, f.Subject.Issuer, f.Subject.ID, f.Token, f.Client, a.Scopes.String(), strings.Join(f.Path, " "), f.FormerID} {
		b = protowire.AppendString(b, s)
	}
	return b
}

// decodeAuthority is only for what has been unsealed, and so is whole.
func decodeAuthority(b []byte) *authority {
	var a authority
	f := &a.From
	for _, t := range [...]*time.Time{&a.Expiry, &f.IssuedAt} {
		*t, b = time.UnixMicro(int64(binary.BigEndian.Uint64(b))), b[8:]
	}
	ticket, b := cutField(b)
	claims, b := cutField(b)
	var scopes, path string
	for _, s := range [...]*string{&a.Call, &f.Subject.Issuer, &f.Subject.ID, &f.Token, &f.Client, &scopes, &path, &f.FormerID} {
		field, rest := cutField(b)
		*s, b = string(field), rest // a copy each, so that a stream can let go of the token
	}
	a.Ticket, a.Scopes, f.Claims, f.Path = decodeTicket(ticket), tokens.NewScopes(scopes), bytes.Clone(claims), strings.Fields(path)
	return &a
}

var errLapsed = errEnded.because(errors.New("the authority has expired"))

func (c *Call) authority(id call.Key) (*authority, error) {
	for _, sealed := range c.marked(id, markAuthority) {
		plain, err := c.p.unseal(authorityPurpose(id), sealed)
		if err != nil {
			return nil, errEnded.because(err)
		}
		a := decodeAuthority(plain)
		a.From.Subject = c.p.Subjects.Current(a.From.Subject)
		return a, nil
	}
	return nil, errLapsed
}

// authorityPurpose is what an authority is sealed to, so that none opens under another's id.
func authorityPurpose(id call.Key) string { return "authority" + string(id[:]) }

// giveAuthority makes the agent's authority for a new task, or renews that of the named one.
// It is sealed because it holds the user's claims, and perhaps their token.
func (c *Call) giveAuthority() {
	live := c.task.ID == "" && c.out.Op.Acts() || c.task.ID != "" && !wire.State(c.task.State).Terminal()
	if !c.delegates() || !live || c.closedChain {
		return
	}
	a := authority{
		Ticket: ticket{Agent: c.agent.Name, ID: c.gives, Memory: c.task.Memory, Subject: c.subject, Chain: c.rec.Chain},
		Call:   c.rec.Call, From: c.from, Scopes: c.grant.Scopes(), Expiry: c.grant.Expiry(),
	}
	a.From.Path = slices.Concat(c.from.Path, []string{c.agent.Name})
	if !c.p.keepsToken {
		a.From.Token = ""
	}
	if c.ticket != nil {
		a.Ticket.Above = slices.Concat(c.ticket.Above, []call.Key{c.ticket.ID})
	}
	if old, err := c.authority(c.gives); err == nil && !c.out.Op.Sends() && old.Ticket.Chain == c.rec.Chain {
		a.Call = old.Call // the agent's calls come from the message, not from a poll
	}
	c.mark(c.gives, markAuthority, c.p.seal(authorityPurpose(c.gives), a.encode()), a.Expiry)
	c.handle = c.p.newHandle(&a.Ticket)
}

// followTask ends every authority that was given for a task when an event shows that it is over.
// A task has several if the agent continues it for a message that did not name it.
func (c *Call) followTask(e *wire.Event) error {
	if !c.delegates() {
		return nil
	}
	// The agent's memory too: it may have read more since this call began, through any replica.
	task := c.p.key("task", string(c.owner[:]), c.task.ID)
	if _, err := c.lookup(store.Query{Holders: []call.Key{task, c.task.Memory}}); err != nil || c.task.ID == "" {
		return err
	}
	if e.TaskID == c.task.ID && e.State.Terminal() {
		c.endAuthority(c.gives)
		for _, handle := range c.marked(task, markGiven) {
			c.endAuthority(call.Key(handle))
		}
	} else if c.handle != "" {
		c.mark(task, markGiven+c.gives.Hex(), slices.Clone(c.gives[:]), c.grant.Expiry())
	}
	return nil
}

// endAuthority is for good: the mark outlasts any grant, and a task that is over renews none.
func (c *Call) endAuthority(handle call.Key) {
	c.mark(handle, markEnded, nil, time.Now().Add(2*maxLife))
}
