package proxy

import (
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// keepAliveEvery is well under the minute after which balancers cut a silent connection.
const keepAliveEvery = 20 * time.Second

var untrusted = []string{"untrusted"}

// An answer is the audience that waits on an HTTP request. It drops a reader that
// stalls, and keeps a silent stream alive.
type answer struct {
	w          http.ResponseWriter
	r          *http.Request
	writeLimit time.Duration

	mu        sync.Mutex
	responder call.Responder
	passed    http.Header // the target's headers, which a refusal takes back
	quiet     *time.Timer // nil unless it is a stream
	closed    bool
}

func (p *Proxy) newAnswer(w http.ResponseWriter, r *http.Request, responder call.Responder) *answer {
	return &answer{w: w, r: r, responder: responder, writeLimit: p.Config.Limits.Write}
}

func (a *answer) begin(headers http.Header, streams bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.responder.Started() {
		a.passed = headers
		maps.Copy(a.w.Header(), headers)
		a.w.Header()["Hopguard-Trust"] = untrusted
	}
	if streams {
		a.stayAliveLocked()
	}
}

// stayAlive starts the keep-alives of a stream that hopguard answers by itself.
func (a *answer) stayAlive() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stayAliveLocked()
}

func (a *answer) stayAliveLocked() {
	if a.quiet == nil {
		a.quiet = time.AfterFunc(keepAliveEvery, func() { _ = a.write(a.responder.KeepAlive) }) // the next output finds the caller gone
	}
}

func (a *answer) send(pieces ...call.Piece) error {
	return a.write(func() error {
		for i, p := range pieces {
			if i > 0 {
				a.setDeadline(time.Now().Add(a.writeLimit))
			}
			if err := a.responder.Send(p); err != nil {
				return err
			}
		}
		return nil
	})
}

func (a *answer) held(h call.Held, more bool) error {
	return a.write(func() error { return a.responder.Held(h, more) })
}

func (a *answer) write(write func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return call.ErrLeft
	}
	a.setDeadline(time.Now().Add(a.writeLimit))
	err := write()
	if err == nil && a.responder.Streaming() { // the last event leaves with the end of the response, in one write
		err = http.NewResponseController(a.w).Flush()
	}
	if err != nil {
		if !a.responder.Started() { // it could not be put into the caller's binding
			return asTargets(err)
		}
		return call.ErrLeft.Because(err)
	}
	if a.quiet != nil { // the deadline is for one event, so a long stream is never cut
		a.setDeadline(time.Time{})
		a.quiet.Reset(keepAliveEvery)
	}
	return nil
}

func (a *answer) setDeadline(t time.Time) { _ = http.NewResponseController(a.w).SetWriteDeadline(t) }

// refuse ends the answer with none of the target's words.
func (a *answer) refuse(r call.Refusal, inWords bool, headers http.Header) {
	_ = a.write(func() error {
		h := a.w.Header()
		for name := range a.passed {
			delete(h, name)
		}
		delete(h, "Hopguard-Trust")
		maps.Copy(h, headers)
		a.responder.Refuse(r, inWords)
		return nil
	})
}

func (a *answer) status(r call.Refusal, inWords bool) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.responder.Status(r, inWords)
}

func (a *answer) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.quiet != nil {
		a.quiet.Stop()
		a.setDeadline(time.Now().Add(a.writeLimit)) // for the end of the response
	}
	a.closed = true
	a.responder.Close()
}
