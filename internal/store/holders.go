package store

import (
	"bytes"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// A holder is the marks of one Key, in memory.
type holder struct {
	marks    []markRow   // by name
	complete bool        // it has those of the table too
	read     atomic.Bool // most tasks' marks never are, and are not worth caching
}

func (h *holder) find(name string) (int, bool) {
	return slices.BinarySearchFunc(h.marks, name, func(m markRow, name string) int { return strings.Compare(m.name, name) })
}

// size is what a mark counts for, against flushAt and cacheSize. Counted as one, large ones could take gigabytes.
func (m *markRow) size() int { return 1 + len(m.value)>>10 }

func (h *holder) size() int {
	n := 1
	for i := range h.marks {
		n += h.marks[i].size()
	}
	return n
}

// has reports whether memory has all the marks of a holder.
func (m *memory) has(key call.Key) bool {
	if h := m.holders[key]; h != nil {
		return h.complete
	}
	return !m.knownHolders.mayHave(short(key))
}

// answer carries out a query for marks and a count at once, if it needs no table.
func (m *memory) answer(q *Query) (found Found, ok bool) {
	if m == nil {
		return found, false
	}
	counts := q.Count != call.Key{}
	if counts {
		m.mu.Lock()
		defer m.mu.Unlock()
	} else {
		m.mu.RLock()
		defer m.mu.RUnlock()
	}
	if m.holders == nil || counts && !m.has(q.Count) || slices.ContainsFunc(q.Holders, func(key call.Key) bool { return !m.has(key) }) {
		return found, false
	}
	m.findMarks(&found, q, time.Now())
	return found, true
}

func (m *memory) findMarks(found *Found, q *Query, now time.Time) {
	micros := now.UnixMicro()
	for _, key := range q.Holders {
		h := m.holders[key]
		if h == nil {
			continue
		}
		h.read.Store(true)
		for i := range h.marks {
			if h.marks[i].expires > micros && h.marks[i].name != counterName {
				found.Marks = slices.Grow(found.Marks, len(h.marks)-i)
				found.addMark(&h.marks[i])
			}
		}
	}
	if q.Count != (call.Key{}) {
		found.Count = m.increment(q.Count, now)
	}
}

func (m *memory) holder(key call.Key) *holder {
	h := m.holders[key]
	if h == nil {
		h = &holder{complete: m.has(key)}
		m.holders[key] = h
		m.knownHolders.add(short(key))
		m.cached++
	}
	return h
}

func (m *memory) putMark(mark markRow) {
	h := m.holder(mark.holder)
	i, ok := h.find(mark.name)
	if !ok {
		h.marks = slices.Insert(h.marks, i, markRow{markID: markID{mark.holder, strings.Clone(mark.name)}})
		m.cached += mark.size()
	}
	kept := &h.marks[i]
	if kept.backlog == 0 || m.flush != nil && kept.backlog <= m.flush.upTo {
		m.changes += mark.size()
	}
	if !bytes.Equal(kept.value, mark.value) {
		kept.value = bytes.Clone(mark.value)
	}
	kept.expires, kept.count, kept.backlog = max(kept.expires, mark.expires), mark.count, m.next
}

// complete puts the table's marks under the newer ones in memory.
func (m *memory) complete(key call.Key, stored []markRow) {
	h := m.holder(key)
	for _, mark := range stored {
		if i, ok := h.find(mark.name); ok {
			h.marks[i].expires = max(h.marks[i].expires, mark.expires)
		} else {
			h.marks = slices.Insert(h.marks, i, mark)
			m.cached += mark.size()
		}
	}
	h.complete = true
}

// keepCounts carries the counters over a failure, which the calls that they count may outlast.
func (m *memory) keepCounts() {
	if m.holders == nil { // they have not been loaded since the last failure
		return
	}
	m.unsaved = m.unsaved[:0]
	for _, h := range m.holders {
		if i, ok := h.find(counterName); ok && h.marks[i].backlog != 0 {
			m.unsaved = h.marks[i].appendTo(m.unsaved)
		}
	}
}

func (m *memory) increment(key call.Key, now time.Time) int {
	counter := markRow{markID: markID{key, counterName}, count: 1, expires: now.Add(counterLife).UnixMicro()}
	h := m.holder(key)
	h.read.Store(true)
	if i, ok := h.find(counterName); ok && h.marks[i].expires > now.UnixMicro() {
		counter.count += h.marks[i].count
	}
	m.putMark(counter)
	m.unsaved = counter.appendTo(m.unsaved)
	return int(counter.count)
}
