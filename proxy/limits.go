package proxy

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
)

// limits keeps each subject to its share of one process. Past a limit a call is refused, never queued.
type limits struct {
	strangers *rate.Limiter // refusals that are recorded one by one
	logged    *rate.Limiter // failures that are also logged
	counted   atomic.Int64

	mu     sync.Mutex
	shares map[call.Key]*share
	bytes  int64
}

// A share is what one subject is using.
type share struct {
	calls, streams int
	bytes          int64
	credit         float64 // calls that it may make at once
	last           time.Time
}

func newLimits(l config.Limits, previous *Proxy) *limits {
	refusals, burst := rate.Limit(l.RefusalRate), l.RefusalBurst
	if refusals == 0 {
		refusals = rate.Inf
	}
	if previous != nil {
		previous.limits.strangers.SetLimit(refusals)
		previous.limits.strangers.SetBurst(burst)
		return previous.limits
	}
	return &limits{strangers: rate.NewLimiter(refusals, burst), logged: rate.NewLimiter(10, 100), shares: map[call.Key]*share{}}
}

// sweep forgets the subjects that have been idle for long enough to have their whole rate back.
func (l *limits) sweep(limit config.Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, s := range l.shares {
		if s.calls == 0 && (limit.Rate == 0 || time.Since(s.last).Seconds()*limit.Rate >= float64(limit.Burst)) {
			delete(l.shares, key)
		}
	}
}

// takeShare counts the call against its subject's rate. Of N a second, minute or hour, all N may come at once.
func (c *Call) takeShare() error {
	key := c.subject
	switch {
	case c.relay != nil: // or an agent could use up a user's rate, long after its task, with what it was once given
		key = c.p.key("share", string(key[:]), c.agent.Name)
	case c.ticket != nil:
		key = c.p.key("share", string(key[:]), c.caller.Name)
	case c.anonymous():
		key = c.p.key("address", c.address().String())
	}
	l, perSecond, now := c.p.limits, c.p.Config.Limits.Rate, c.rec.Time
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.shares[key]
	if s == nil {
		s = &share{credit: float64(c.p.Config.Limits.Burst), last: now}
		l.shares[key] = s
	}
	if now.After(s.last) {
		s.credit, s.last = min(s.credit+now.Sub(s.last).Seconds()*perSecond, float64(c.p.Config.Limits.Burst)), now
	}
	if perSecond > 0 {
		if s.credit < 1 {
			return refuse(rateLimited, "too many calls (limits.rate); slow down")
		}
		s.credit--
	}
	s.calls++
	c.share = s
	return nil
}

// address is the caller's network: anyone with one IPv6 address has a whole /64.
// X-Forwarded-For is believed only as far as trusted_proxies wrote it.
func (c *Call) address() netip.Prefix {
	peer, _ := netip.ParseAddrPort(c.r.RemoteAddr)
	addr := peer.Addr().Unmap()
	for _, hop := range slices.Backward(strings.Split(strings.Join(c.r.Header["X-Forwarded-For"], ","), ",")) {
		next, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil || !slices.ContainsFunc(c.p.Config.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(addr) }) {
			break
		}
		addr = next.Unmap()
	}
	network, _ := addr.Prefix(min(addr.BitLen(), 64))
	return network
}

// takeMemory counts n bytes against the call's share. With overdraw they are counted even past a limit,
// but then against that share alone: one slow agent must not shut everyone out.
func (c *Call) takeMemory(n int64, overdraw bool) error {
	l := c.p.limits
	l.mu.Lock()
	defer l.mu.Unlock()
	// The one byte that shows where a body ends does not count against a body of exactly the limit.
	switch limit := c.p.Config.Limits; {
	case c.share.bytes+n-1 <= limit.MemoryPerSubject && l.bytes+n-1 <= limit.Memory:
		c.pooled, l.bytes = c.pooled+n, l.bytes+n
	case overdraw:
	case c.share.bytes+n-1 > limit.MemoryPerSubject:
		return refuse(rateLimited, "this subject has too many bytes in flight (limits.memory_per_subject); try again shortly")
	default:
		return refuse(unavailable, "hopguard has too many bytes in flight (limits.memory); try again shortly")
	}
	c.bytes, c.share.bytes = c.bytes+n, c.share.bytes+n
	return nil
}

// giveMemoryBack may be called from the transport's goroutine, and more than once.
func (c *Call) giveMemoryBack() {
	l := c.p.limits
	l.mu.Lock()
	defer l.mu.Unlock()
	c.share.bytes, l.bytes = c.share.bytes-c.bytes, l.bytes-c.pooled
	c.bytes, c.pooled = 0, 0
}

func (c *Call) takeStream() error {
	c.p.limits.mu.Lock()
	defer c.p.limits.mu.Unlock()
	if c.share.streams >= c.p.Config.Limits.Streams {
		return refuse(rateLimited, "this subject has too many open streams (limits.streams); close some")
	}
	c.share.streams++
	c.streams = true
	c.p.Metrics.StreamOpened()
	return nil
}

// giveBack returns all that the call has taken.
func (c *Call) giveBack() {
	if c.stopWatching != nil {
		c.stopWatching()
	}
	if c.share == nil {
		return
	}
	c.giveMemoryBack()
	c.p.limits.mu.Lock()
	defer c.p.limits.mu.Unlock()
	c.share.calls--
	if c.streams {
		c.share.streams--
		c.p.Metrics.StreamClosed()
	}
}
