package stdio

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
)

// A stream is the body of one response: the lines that belong to its request, as server-sent events.
type stream struct {
	proc    *process
	ctx     context.Context
	sent    mcp.Envelope
	release func()

	events   chan event
	unread   net.Buffers
	answered atomic.Bool
	closed   chan struct{}
	closing  sync.Once
}

type event struct {
	line []byte
	last bool
}

var dataField, eventEnd = []byte("data: "), []byte("\n\n")

// hears reports whether the stream's reader would pass on a message that is not about its own request.
func (s *stream) hears() bool {
	return !s.sent.Listens && s.sent.Method != "initialize" && s.sent.Method != "ping" && s.sent.Method != "logging/setLevel"
}

func (s *stream) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if s.answered.Load() {
			return 0, io.EOF
		}
		select {
		case e := <-s.events:
			s.unread = net.Buffers{dataField, e.line, eventEnd}
			s.answered.Store(e.last)
		case <-s.proc.failing.Done():
			if s.sent.Method == "" { // its caller opens another, and so a new process
				return 0, io.EOF
			}
			return 0, context.Cause(s.proc.failing)
		case <-s.ctx.Done():
			return 0, context.Cause(s.ctx)
		case <-s.closed:
			return 0, io.ErrClosedPipe
		}
	}
	n, _ := s.unread.Read(p) // its only error is the end of this event
	return n, nil
}

// Close cancels a request that has not been answered, and kills a process that has hung.
func (s *stream) Close() error {
	s.closing.Do(func() {
		close(s.closed)
		s.proc.close(s)
		switch {
		case s.answered.Load() || s.sent.Method == "" || s.proc.failing.Err() != nil:
			s.release()
		case timedOut(context.Cause(s.ctx)):
			s.proc.abort(errors.New("the server's process was killed, because it did not answer in time"))
			s.release()
		default:
			go func() {
				defer s.release()
				ctx, cancel := context.WithTimeout(context.Background(), grace)
				defer cancel()
				_ = s.proc.write(ctx, append(mcp.Cancellation(s.sent.ID), '\n')) // if this fails, the process has ended
			}()
		}
	})
	return nil
}

func timedOut(cause error) bool {
	refusal, _ := errors.AsType[call.Refusal](cause)
	return refusal.Status == http.StatusGatewayTimeout || errors.Is(cause, context.DeadlineExceeded)
}
