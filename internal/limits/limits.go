// Package limits keeps each subject to its share of one process: calls, streams,
// memory, and room in the audit log.
package limits

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
)

// Limits count what is in use. One outlives reloads, so that a reload gives nobody a fresh share.
type Limits struct {
	mu     sync.Mutex
	limit  config.Limits
	shares map[call.Key]*share

	requestBytes int64
	replyBytes   int64
	targetBytes  map[string]int64 // of replies, by target
	freed        chan struct{}    // closed when memory for replies is given back; nil if nobody waits

	recorded map[refuser]*rate.Limiter
	counted  map[Refusal]int
}

// A share is what one subject is using.
type share struct {
	rate                      *rate.Limiter
	calls, streams, abandoned int
	requestBytes, replyBytes  int64
}

// New returns Limits with nothing in use.
func New() *Limits {
	return &Limits{
		shares: map[call.Key]*share{}, targetBytes: map[string]int64{},
		recorded: map[refuser]*rate.Limiter{}, counted: map[Refusal]int{},
	}
}

// Set puts limits in force.
func (l *Limits) Set(limit config.Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.limit = limit
	for _, s := range l.shares {
		s.rate.SetLimit(perSecond(limit.Rate))
		s.rate.SetBurst(limit.Burst)
	}
	clear(l.recorded)
}

func perSecond(configured float64) rate.Limit {
	if configured == 0 {
		return rate.Inf
	}
	return rate.Limit(configured)
}

// Sweep forgets those who have been idle for long enough to have their whole rate back.
func (l *Limits) Sweep(now time.Time) {
	rested := func(r *rate.Limiter) bool { return r.Limit() == rate.Inf || r.TokensAt(now) >= float64(r.Burst()) }
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, s := range l.shares {
		if s.calls == 0 && rested(s.rate) {
			delete(l.shares, key)
		}
	}
	for key, r := range l.recorded {
		if rested(r) {
			delete(l.recorded, key)
		}
	}
}

// A Slot is one call's part of its subject's share.
type Slot struct {
	limits *Limits
	share  *share

	streams, abandoned bool
	unpaid             bool // it has not been counted against a rate yet
	requestBytes       int64
}

// Enter counts a call against the rate of a share. Of N a second, minute or hour, all N may come at once.
func (l *Limits) Enter(key call.Key, now time.Time) (*Slot, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.share(key)
	if err := l.pay(s, now); err != nil {
		return nil, err
	}
	s.calls++
	return &Slot{limits: l, share: s}, nil
}

func (l *Limits) pay(s *share, now time.Time) error {
	if s.rate.AllowN(now, 1) {
		return nil
	}
	wait := time.Duration((1 - s.rate.TokensAt(now)) / l.limit.Rate * float64(time.Second))
	return call.Refuse(call.RateLimited, "too many calls (limits.rate); slow down").After(wait)
}

// EnterUnpaid is Enter for a call whose share is not known until its body has been
// read. Meanwhile its memory counts against key's. MoveTo must follow.
func (l *Limits) EnterUnpaid(key call.Key) *Slot {
	s := l.Resume(key)
	s.unpaid = true
	return s
}

// MoveTo counts an unpaid call against the rate and the memory of its own share.
func (s *Slot) MoveTo(key call.Key, now time.Time) error {
	l := s.limits
	l.mu.Lock()
	to, size := l.share(key), s.requestBytes
	err := l.pay(to, now)
	if err == nil {
		s.share.calls--
		s.share.requestBytes -= size
		l.requestBytes -= size
		to.calls++
		s.share, s.requestBytes, s.unpaid = to, 0, false
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	return s.TakeRequestMemory(size)
}

// Paid reports whether the call has been counted against a rate. s may be nil.
func (s *Slot) Paid() bool { return s != nil && !s.unpaid }

// Resume is Enter for a held request, which was counted against the rate when it came.
func (l *Limits) Resume(key call.Key) *Slot {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.share(key)
	s.calls++
	return &Slot{limits: l, share: s}
}

func (l *Limits) share(key call.Key) *share {
	s := l.shares[key]
	if s == nil {
		s = &share{rate: rate.NewLimiter(perSecond(l.limit.Rate), l.limit.Burst)}
		l.shares[key] = s
	}
	return s
}

// Stream counts the call as an open stream, and reports whether it was not counted already.
func (s *Slot) Stream() (opened bool, err error) {
	s.limits.mu.Lock()
	defer s.limits.mu.Unlock()
	switch {
	case s.streams:
		return false, nil
	case s.share.streams >= s.limits.limit.Streams:
		return false, call.Refuse(call.RateLimited, "this subject has too many open streams (limits.streams); close some")
	}
	s.streams = true
	s.share.streams++
	return true, nil
}

// Abandon notes that the caller has left a call that is still being heard out.
func (s *Slot) Abandon() {
	s.limits.mu.Lock()
	defer s.limits.mu.Unlock()
	if !s.abandoned {
		s.abandoned = true
		s.share.abandoned++
	}
}

// MayAct refuses more work from a subject that keeps sending and hanging up.
// That costs it nothing, and costs hopguard a connection until the target answers.
func (s *Slot) MayAct() error {
	s.limits.mu.Lock()
	defer s.limits.mu.Unlock()
	if s.share.abandoned >= s.limits.limit.Streams {
		return call.Refuse(call.RateLimited, "this subject has left too many calls that are still running (limits.streams); wait for their answers").After(10 * time.Second)
	}
	return nil
}

// Leave gives back all that the call has taken, and reports whether it was a stream.
func (s *Slot) Leave() (streamed bool) {
	s.GiveRequestMemory()
	s.limits.mu.Lock()
	defer s.limits.mu.Unlock()
	s.share.calls--
	if s.streams {
		s.share.streams--
	}
	if s.abandoned {
		s.share.abandoned--
	}
	s.abandoned = true // so that a late Abandon counts nothing
	return s.streams
}
