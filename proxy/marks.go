package proxy

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
)

// All that hopguard remembers between calls, besides tasks, is marks on keys.
// Marks are added and renewed but never taken off, so replicas cannot undo each other.
const (
	// On a task's handle:
	markAuthority = "authority" // the sealed grant that the agent may delegate
	markEnded     = "ended"
	markDropped   = "dropped:"  // + a scope that policy took
	markApproved  = "approved:" // + a source that a person accepted
	// On the keyed hash of a task:
	markGiven = "given:" // + a handle, which is also the value
	// On whoever may remember an agent's output:
	markTaint   = "taint:"   // + a name for the sources, which are the value
	markRelayed = "relayed:" // likewise, on a program: they pass through it, and hold none of its own calls
	// On a caller and subject:
	markHeld = "held:" // + an agent for which a message may be waiting
	// On the keyed hash of a value:
	markSaid = "said:" // + the agent that said it; nothing for the user
	// On the keyed hash of an exchanged token:
	markIssued = "issued:" // + the agent that it is for; the value is an exchanged
)

// forGood is the expiry of marks that last as long as their task.
var forGood = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

// slack is added to an expiry, so that a busy caller renews a mark once a minute and not on each call.
const slack = time.Minute

// lookup asks the store, and adds the marks to what the call knows.
func (c *Call) lookup(q store.Query) (store.Found, error) {
	q.Agent, q.Owner = c.agentName(), c.owner
	slices.SortFunc(q.Holders, func(a, b call.Key) int { return bytes.Compare(a[:], b[:]) })
	q.Holders = slices.Compact(q.Holders)
	found, err := c.p.Store.Lookup(c.ctx, q)
	if c.known == nil {
		c.known = map[call.Key][]call.Mark{}
	}
	for _, holders := range [...][]call.Key{q.Holders, found.Also} {
		for _, holder := range holders {
			delete(c.known, holder)
		}
	}
	for marks := found.Marks; len(marks) > 0; {
		holder, n := marks[0].Holder, 1
		for n < len(marks) && marks[n].Holder == holder {
			n++
		}
		if c.known[holder] == nil {
			c.known[holder] = marks[:n:n]
		} else {
			c.known[holder] = append(c.known[holder], marks[:n]...)
		}
		marks = marks[n:]
	}
	return found, err
}

// marked yields a holder's marks of one kind: the rest of the name, and the value.
func (c *Call) marked(holder call.Key, kind string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, m := range c.known[holder] {
			if rest, ok := strings.CutPrefix(m.Name, kind); ok && !yield(rest, m.Value) {
				return
			}
		}
	}
}

func (c *Call) markNames(holder call.Key, kind string) (names []string) {
	for name := range c.marked(holder, kind) {
		names = append(names, name)
	}
	return names
}

// lasting names, in order, the marks that need no renewing to last until then. It is for those whose value never changes.
func (c *Call) lasting(holder call.Key, kind string, until time.Time) []string {
	marks := c.known[holder]
	names := make([]string, 0, len(marks))
	for i := range marks {
		if rest, ok := strings.CutPrefix(marks[i].Name, kind); ok && !marks[i].Expires.Before(until) {
			names = append(names, rest)
		}
	}
	return names
}

// mark adds to the next commit, unless the store is known to have that mark for long enough.
func (c *Call) mark(holder call.Key, name string, value []byte, until time.Time) {
	m := call.Mark{Holder: holder, Name: name, Value: value, Expires: until.Add(slack)}
	marks := c.known[holder]
	i, found := slices.BinarySearchFunc(marks, name, func(m call.Mark, name string) int { return strings.Compare(m.Name, name) })
	switch {
	case !found:
		if c.known == nil {
			c.known = map[call.Key][]call.Mark{}
		}
		c.known[holder] = slices.Insert(marks, i, m)
	case marks[i].Expires.Before(until) || !bytes.Equal(marks[i].Value, value):
		marks[i] = m
	default:
		return
	}
	c.marks = append(c.marks, m)
}

// newHolder starts with the time, so that new tasks' marks fill the same pages of the store.
// It must be unique but need not be secret: agents get it only sealed.
func newHolder() call.Key {
	k := randomKey()
	binary.BigEndian.PutUint32(k[:], uint32(time.Now().Unix()))
	return k
}

func randomKey() (k call.Key) {
	_, _ = rand.Read(k[:])
	return k
}
