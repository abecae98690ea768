package limits

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/hopguard/hopguard/internal/call"
)

// A Refusal is all that is kept of refusals that are only counted.
type Refusal struct {
	Subject, Issuer, Caller string // all empty for a caller with no valid credential
	Protocol, Agent, Reason string
	Status                  int
}

// A refuser is someone whose refusals share a rate.
type refuser struct {
	subject, issuer, caller string
	tooFast                 bool
}

// Past its rate, a caller's further calls say nothing new, so few are recorded.
const (
	tooFastRate  = 1
	tooFastBurst = 10
)

// Records reports whether a refusal gets a record of its own, and otherwise counts
// it. It is for those that no share's rate has bounded, which could fill the disk.
func (l *Limits) Records(r Refusal, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	who := refuser{r.Subject, r.Issuer, r.Caller, r.Reason == call.RateLimited}
	limiter := l.recorded[who]
	if limiter == nil {
		limiter = rate.NewLimiter(perSecond(l.limit.RefusalRate), l.limit.RefusalBurst)
		if who.tooFast && l.limit.RefusalRate > 0 {
			limiter = rate.NewLimiter(tooFastRate, tooFastBurst)
		}
		l.recorded[who] = limiter
	}
	if limiter.AllowN(now, 1) {
		return true
	}
	l.counted[r]++
	return false
}

// TakeCounted returns the refusals that were counted since it was last called.
func (l *Limits) TakeCounted() map[Refusal]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counted := l.counted
	l.counted = map[Refusal]int{}
	return counted
}

// Count puts back refusals that could not be recorded.
func (l *Limits) Count(r Refusal, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counted[r] += n
}
