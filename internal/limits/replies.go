package limits

import (
	"context"
	"io"
)

const (
	// largeReply is the size from which a reply, or one event of a stream, waits for memory.
	largeReply = 64 << 10
	// A reply is in memory as it came, decoded, and cleaned.
	copies = 3
)

// A Meter makes one reply wait its turn for memory. A reply is never refused for
// want of it: the target has acted, and a refusal would lose the result.
//
// It takes all that it may need at once, since two replies that each held a part
// could wait for each other for ever.
type Meter struct {
	slot    *Slot
	ctx     context.Context
	target  string
	largest int64
	// Waiting is called with true before the Meter waits, and with false once it has the memory.
	waiting func(bool)

	read, held int64
}

// Meter returns the Meter of a reply from target, none of whose parts may be larger than largest.
func (s *Slot) Meter(ctx context.Context, target string, largest int64, waiting func(bool)) *Meter {
	return &Meter{slot: s, ctx: ctx, target: target, largest: largest, waiting: waiting}
}

// Read returns what to read in place of a body of that size, which is -1 if it is not known.
func (m *Meter) Read(body io.Reader, size int64) (io.Reader, error) {
	switch {
	case size < 0:
		return meteredBody{body, m}, nil
	case size > largeReply && size <= m.largest:
		m.read += size
		return body, m.take(size)
	}
	return body, nil
}

type meteredBody struct {
	io.Reader
	meter *Meter
}

func (b meteredBody) Read(p []byte) (int, error) {
	m := b.meter
	if m.read > largeReply {
		if err := m.take(m.largest); err != nil {
			return 0, err
		}
	}
	n, err := b.Reader.Read(p)
	m.read += int64(n)
	return n, err
}

func (m *Meter) take(size int64) error {
	if m.held > 0 {
		return nil
	}
	m.waiting(true)
	defer m.waiting(false)
	for {
		freed := m.tryTake(copies * size)
		if freed == nil {
			return nil
		}
		select {
		case <-freed:
		case <-m.ctx.Done():
			return context.Cause(m.ctx)
		}
	}
}

// tryTake returns nil if it took n bytes, and otherwise a channel that is closed when it is worth trying again.
func (m *Meter) tryTake(n int64) <-chan struct{} {
	l := m.slot.limits
	l.mu.Lock()
	defer l.mu.Unlock()
	// One target gets only half of the whole, or it could shut the others out by
	// starting replies that it never ends. However low the limits are, one reply fits.
	ofTarget := l.limit.Memory / 2
	n = min(n, l.limit.MemoryPerSubject, ofTarget)
	if m.slot.share.replyBytes+n <= l.limit.MemoryPerSubject && l.targetBytes[m.target]+n <= ofTarget && l.replyBytes+n <= l.limit.Memory {
		m.add(n)
		return nil
	}
	if l.freed == nil {
		l.freed = make(chan struct{})
	}
	return l.freed
}

// add needs the lock.
func (m *Meter) add(n int64) {
	l := m.slot.limits
	m.held += n
	m.slot.share.replyBytes += n
	l.targetBytes[m.target] += n
	l.replyBytes += n
	if n < 0 && l.freed != nil {
		close(l.freed)
		l.freed = nil
	}
}

// Parsed keeps only as much as the output that has just been read needs.
func (m *Meter) Parsed() { m.keep(copies * m.read) }

// Passed gives everything back, once the output has been sent on.
func (m *Meter) Passed() {
	m.keep(0)
	m.read = 0
}

func (m *Meter) keep(n int64) {
	if m.held <= n {
		return
	}
	m.slot.limits.mu.Lock()
	defer m.slot.limits.mu.Unlock()
	m.add(n - m.held)
}
