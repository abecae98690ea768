package targets

import (
	"context"
	"net"
	"sync/atomic"
	"time"
)

// alwaysFresh is too short an idle time for any server to close a connection.
const alwaysFresh = 5 * time.Millisecond

// An idleLimit learns how long one target leaves an idle HTTP/1 connection open.
//
// If the target closes a connection just as a request is written to it, the
// failure looks the same as a crash after the request was read, so the request
// cannot be sent again. The only cure is not to use a connection that is near
// its end. Few servers say when that is, so a connection is used only if
// another was seen to last well longer. The one that fetched the card is
// usually the first to tell.
type idleLimit struct {
	lasts atomic.Int64 // a time.Duration for which an idle connection stayed open
}

// allows reports whether a connection that has been idle this long is safe to use.
func (l *idleLimit) allows(idle time.Duration) bool {
	lasts := time.Duration(l.lasts.Load())
	return idle <= max(alwaysFresh, lasts/2, lasts-time.Second)
}

// openAfter notes that a connection was still open after being idle this long.
func (l *idleLimit) openAfter(idle time.Duration) {
	if int64(idle) > l.lasts.Load() {
		l.lasts.Store(int64(idle))
	}
}

// closedAfter notes that an idle connection ended, whichever side closed it.
func (l *idleLimit) closedAfter(idle time.Duration) { l.lasts.Store(int64(idle)) }

// failedAfter notes that a request failed on a connection that had been idle
// this long. The target may have been restarted with a shorter timeout.
func (l *idleLimit) failedAfter(idle time.Duration) {
	if int64(idle) < l.lasts.Load() {
		l.lasts.Store(int64(idle))
	}
}

// watch returns a dial function whose connections report to l.
func (l *idleLimit) watch(dialer *net.Dialer) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &watchedConn{Conn: conn, limit: l}, nil
	}
}

// A watchedConn counts what is written to it, and tells its limit how long it stays idle.
type watchedConn struct {
	net.Conn
	limit   *idleLimit
	written atomic.Int64
	lastUse atomic.Pointer[connUse]
}

// A connUse is one request's use of a connection. Each request has its own,
// because net/http may report the end of one after the next has begun.
type connUse struct {
	ended atomic.Pointer[time.Time]
}

func (u *connUse) end() { u.ended.Store(new(time.Now())) }

// idleFor returns false if there was no use, or it has not ended.
func (u *connUse) idleFor() (time.Duration, bool) {
	if u == nil || u.ended.Load() == nil {
		return 0, false
	}
	return time.Since(*u.ended.Load()), true
}

// take begins a request's use of c.
func (c *watchedConn) take() *connUse {
	use := new(connUse)
	if idle, ok := c.lastUse.Swap(use).idleFor(); ok {
		c.limit.openAfter(idle)
	}
	return use
}

func (c *watchedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.written.Add(int64(n))
	return n, err
}

func (c *watchedConn) Close() error {
	if idle, ok := c.lastUse.Swap(nil).idleFor(); ok {
		c.limit.closedAfter(idle)
	}
	return c.Conn.Close()
}
