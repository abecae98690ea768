package targets

import (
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

// closedAfter notes that the target closed an idle connection, which was last seen open after this long.
func (l *idleLimit) closedAfter(idle time.Duration) { l.lasts.Store(int64(idle)) }

// failedAfter notes that a request failed on a connection that had been idle
// this long. The target may have been restarted with a shorter timeout.
func (l *idleLimit) failedAfter(idle time.Duration) {
	if int64(idle) < l.lasts.Load() {
		l.lasts.Store(int64(idle))
	}
}
