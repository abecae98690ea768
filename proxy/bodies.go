package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
)

// readBody reads the whole body within the caller's share of memory.
// It does without http.MaxBytesReader, which can crash a server (CVE-2026-97054).
func (c *Call) readBody(limit int64) ([]byte, error) {
	size := c.r.ContentLength
	if size == 0 {
		return nil, nil
	}
	var body []byte
	for size <= limit && int64(len(body)) <= limit {
		room := size + 1 // one more, to see the end
		if size < 0 {
			room = min(max(int64(len(body)), 2048), limit+1-int64(len(body)))
		}
		if err := c.takeMemory(room, false); err != nil {
			return nil, err
		}
		body = slices.Grow(body, int(room))
		for end := len(body) + int(room); len(body) < end; {
			n, err := c.r.Body.Read(body[len(body):end])
			body = body[:len(body)+n]
			switch {
			case err == nil, errors.Is(err, io.EOF) && int64(len(body)) > limit:
			case errors.Is(err, io.EOF):
				return body, nil
			case errors.Is(err, os.ErrDeadlineExceeded):
				return nil, refuse(badRequest, "the body did not arrive within limits.read").withStatus(http.StatusRequestTimeout)
			default:
				return nil, unreadable(err)
			}
		}
	}
	return nil, refuse(tooLarge, fmt.Sprintf("the body is larger than %d bytes", limit))
}

// largeBody is the size from which a body counts against the caller's share until it has been written.
// A smaller one fits the connection's buffer, and goes out in one write with its headers only if it is not wrapped.
const largeBody = 32 << 10

// sentBody lets go of a request's body when the transport is done with it.
type sentBody struct {
	body io.ReadCloser
	sent func()
}

func (b *sentBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil {
		b.body = http.NoBody
		b.sent()
	}
	return n, err
}

func (b *sentBody) Close() error { return nil }

// countedBody counts a reply of unknown length against the caller's share as it is read.
// The answer to a message overdraws: the agent has acted, and a refusal would lose the result.
type countedBody struct {
	io.Reader
	c        *Call
	overdraw bool
	unpaid   int64
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.unpaid += int64(n); b.unpaid > largeBody {
		if err := b.c.takeMemory(b.unpaid, b.overdraw); err != nil {
			return 0, err
		}
		b.unpaid = 0
	}
	return n, err
}
