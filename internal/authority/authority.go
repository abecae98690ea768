// Package authority keeps what an agent may pass on while it works on one task.
// Authority only shrinks from hop to hop, and ends with the task.
package authority

import (
	"encoding/base64"
	"errors"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/seal"
	"github.com/hopguard/hopguard/tokens"
)

// MaxLife bounds an authority that its owner does not renew.
const MaxLife = tokens.MaxHopLife

// Marks are added and renewed but never taken off, so replicas cannot undo each other.
const (
	// On an authority's id:
	markAuthority = "authority" // the sealed authority
	markEnded     = "ended"
	markCanceled  = "canceled"
	markDropped   = "dropped:" // + a scope that policy took
	// On the keyed hash of a task:
	markGiven = "given:" // + an authority's id, which is also the value
)

// An authority is stored sealed, because it holds the user's claims and perhaps their token.
type authority struct {
	Ticket call.Ticket
	Call   string // that gave it, or last renewed it
	Origin call.Origin
	Scopes tokens.Scopes
	Expiry time.Time
}

// A Keeper gives, reads and ends authorities.
type Keeper struct {
	Sealer seal.Sealer
	Name   call.Namer
	// HoldLife is how long a hold can wait. A cancellation is remembered for longer.
	HoldLife time.Duration
}

// Handle seals a ticket. To its agent the handle is random, and to another it is useless.
func (k Keeper) Handle(t call.Ticket) string {
	return base64.RawURLEncoding.EncodeToString(k.Sealer.Seal(ticketPurpose, appendTicket(make([]byte, 0, ticketSize), &t)))
}

// Open returns the ticket in a handle, or nil unless hopguard made it.
func (k Keeper) Open(handle string) *call.Ticket {
	sealed, err := base64.RawURLEncoding.DecodeString(handle)
	if err != nil {
		return nil
	}
	decode := decodeTicket
	plain, err := k.Sealer.Open(ticketPurpose, sealed)
	if err != nil {
		decode = decodeTicket1
		plain, err = k.Sealer.Open(ticketPurpose1, sealed)
	}
	if err != nil {
		return nil
	}
	t, err := decode(plain)
	if err != nil {
		return nil
	}
	return &t
}

// read opens an authority. Its id is part of what it is sealed to, so that none opens under another's.
func (k Keeper) read(id call.Key, facts *call.Facts) (authority, error) {
	sealed, _ := facts.Mark(id, markAuthority)
	if len(sealed) == 0 {
		return authority{}, call.ErrEnded.Because(errors.New("the authority has expired, or its task is over"))
	}
	decode := decodeAuthority
	plain, err := k.Sealer.Open(authorityPurpose+id.Raw(), sealed)
	if err != nil {
		decode = decodeAuthority1
		plain, err = k.Sealer.Open(authorityPurpose1+id.Raw(), sealed)
	}
	if err != nil {
		return authority{}, call.ErrEnded.Because(err)
	}
	return decode(plain)
}

// Holders returns the keys whose marks Join reads.
func Holders(c call.Caller) []call.Key {
	switch t := c.Ticket; {
	case c.Approval != nil:
		return c.Approval.Cancels
	case t != nil:
		return slices.Concat([]call.Key{t.ID}, t.Above, t.Cancels)
	}
	return nil
}

// Join returns the caller with the authority that its ticket names.
//
// A handle from an earlier turn leads to the newest grant, which may stand under
// other authorities. Then moved is true, the caller has the newest ticket and no
// Grant yet, and Join must be called again once that ticket's facts are loaded.
func (k Keeper) Join(c call.Caller, facts *call.Facts, now time.Time) (joined call.Caller, moved bool, err error) {
	if c.Approval != nil {
		return c, false, uncanceled(c.Approval.Cancels, facts)
	}
	if c.Ticket == nil {
		return c, false, nil
	}
	a, err := k.read(c.Ticket.ID, facts)
	if err != nil {
		return c, false, err
	}
	moved = !sameTicket(&a.Ticket, c.Ticket)
	c.Ticket, c.Origin, c.Parent = &a.Ticket, a.Origin, a.Call
	if moved {
		return c, true, nil
	}

	grant := tokens.NewGrant(a.Origin.Subject, a.Scopes, a.Expiry)
	for _, id := range a.Ticket.Above { // each may have ended, or been renewed with less, since it delegated
		above, err := k.read(id, facts)
		if err != nil {
			return c, false, err
		}
		if facts.Has(id, markEnded) {
			return c, false, call.ErrEnded
		}
		grant = grant.Narrow(above.Scopes, above.Expiry)
	}
	if facts.Has(a.Ticket.ID, markEnded) || !now.Before(grant.Expiry()) {
		return c, false, call.ErrEnded
	}
	if c.Token != nil && c.Token.Hop != nil && !c.Token.Hop.Exchanged {
		// The token's own expiry does not count: the task's owner renews the authority, and cannot renew the token.
		grant = grant.Narrow(c.Token.Scopes, grant.Expiry())
	}
	c.Grant = grant
	return c, false, uncanceled(a.Ticket.Cancels, facts)
}

func sameTicket(t, u *call.Ticket) bool {
	return t.Chain == u.Chain && t.Turn == u.Turn && t.Memory == u.Memory && t.Conversation == u.Conversation &&
		slices.Equal(t.Above, u.Above) && slices.Equal(t.Cancels, u.Cancels)
}

// ErrCanceled refuses what a person approved for a task that has since been cancelled.
var ErrCanceled = call.Refuse(call.AuthorityEnded, "the task that this was approved for has been cancelled")

func uncanceled(ids []call.Key, facts *call.Facts) error {
	if slices.ContainsFunc(ids, func(id call.Key) bool { return facts.Has(id, markCanceled) }) {
		return ErrCanceled
	}
	return nil
}

// Dropped returns the scopes that policy took earlier in a task. They are kept
// with the task, or a poll, which has no message for policy to object to, would give them back.
func Dropped(task call.Task, facts *call.Facts) tokens.Scopes {
	return tokens.NewScopes(facts.Names(task.Handle, markDropped)...)
}

// Drop returns the marks that keep scopes from a task for good.
func Drop(task call.Task, scopes []string) (marks []call.Mark) {
	for _, scope := range scopes {
		marks = append(marks, call.Mark{Holder: task.Handle, Name: markDropped + scope, Expires: call.ForGood})
	}
	return marks
}

// Narrow returns what a target may be granted: held by the caller, and wanted by
// the target or by those that it may call.
func Narrow(held tokens.Grant, wanted tokens.Scopes, delegates bool, now time.Time) tokens.Grant {
	if delegates {
		return held.Narrow(wanted, now.Add(MaxLife))
	}
	return held.Narrow(wanted, held.Expiry())
}
