package store

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"time"
)

// A queue gathers requests into groups.
type queue struct {
	mu      sync.Mutex
	waiting []*request
	closed  bool
	wake    chan struct{}

	// These are the taker's.
	idle    *idler
	crowded bool // the last group had company
}

func (q *queue) do(r *request) error {
	r.done.Add(1)
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return ErrClosed
	}
	q.waiting = append(q.waiting, r)
	first := len(q.waiting) == 1
	q.mu.Unlock()
	if first {
		signal(q.wake)
	}
	r.done.Wait()
	return r.err
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	signal(q.wake)
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

// maxGather is for a process so busy that it is never idle.
const maxGather = 5 * time.Millisecond

// take returns the next group, in exchange for an empty slice. A sync costs as
// much as several calls, so it first lets run all who are about to join. It
// waits for work that could be done now, and never for a timer.
func (q *queue) take(empty []*request) (group []*request, closed bool) {
	runtime.Gosched()
	if seen := q.length(); seen > 1 || q.crowded {
		// The first wait ends as other connections are woken, and only the second after they have run.
		for quiet, start := 0, time.Now(); quiet < 2 && seen < batchSize && time.Since(start) < maxGather; quiet++ {
			q.idle.wait()
			if n := q.length(); n > seen {
				seen, quiet = n, -1
			}
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	group, q.waiting, q.crowded = q.waiting, empty, len(q.waiting) > 1
	return group, q.closed
}

// An idler waits until the process has nothing else to run. Gosched would return
// before the scheduler has looked at the network, which it does when it runs out
// of goroutines. So the idler sends itself a byte, which arrives by the same way.
type idler struct {
	r, w    *os.File
	arrived chan struct{}
}

func newIdler() (*idler, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	i := &idler{r, w, make(chan struct{})}
	go func() {
		defer close(i.arrived)
		for b := make([]byte, 1); ; i.arrived <- struct{}{} {
			if _, err := r.Read(b); err != nil {
				return
			}
		}
	}()
	return i, nil
}

func (i *idler) wait() {
	if _, err := i.w.WriteString("."); err == nil {
		<-i.arrived
	}
}

func (i *idler) close() error { return errors.Join(i.w.Close(), i.r.Close()) }
