package limits

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/call"
)

// TakeRequestMemory counts n bytes against the share. Past a limit the call is refused, never queued.
func (s *Slot) TakeRequestMemory(n int64) error {
	l := s.limits
	l.mu.Lock()
	defer l.mu.Unlock()
	// The one byte that shows where a body ends does not count against a body of exactly the limit.
	switch {
	case s.share.requestBytes+n-1 > l.limit.MemoryPerSubject:
		return call.Refuse(call.RateLimited, "this subject has too many bytes in flight (limits.memory_per_subject); try again shortly, or ask for less at once")
	case l.requestBytes+n-1 > l.limit.Memory:
		return call.Refuse(call.Unavailable, "hopguard has too many bytes in flight (limits.memory); try again shortly")
	}
	s.requestBytes += n
	s.share.requestBytes += n
	l.requestBytes += n
	return nil
}

// GiveRequestMemory may be called from any goroutine, and more than once.
func (s *Slot) GiveRequestMemory() {
	l := s.limits
	l.mu.Lock()
	defer l.mu.Unlock()
	s.share.requestBytes -= s.requestBytes
	l.requestBytes -= s.requestBytes
	s.requestBytes = 0
}

// ReadBody reads a whole request body within the share's memory.
// It does without http.MaxBytesReader, which can crash a server (CVE-2026-97054).
func (s *Slot) ReadBody(r *http.Request, limit int64) ([]byte, error) {
	size := r.ContentLength
	if size == 0 {
		return nil, nil
	}
	var body []byte
	for size <= limit && int64(len(body)) <= limit {
		room := size + 1 // one more, to see the end
		if size < 0 {
			room = min(max(int64(len(body)), 2048), limit+1-int64(len(body)))
		}
		if err := s.TakeRequestMemory(room); err != nil {
			return nil, err
		}
		body = slices.Grow(body, int(room))
		for end := len(body) + int(room); len(body) < end; {
			n, err := r.Body.Read(body[len(body):end])
			body = body[:len(body)+n]
			switch {
			case err == nil, errors.Is(err, io.EOF) && int64(len(body)) > limit:
			case errors.Is(err, io.EOF):
				return body, nil
			case errors.Is(err, os.ErrDeadlineExceeded):
				return nil, call.Refuse(call.BadRequest, "the body did not arrive within limits.read").WithStatus(http.StatusRequestTimeout)
			default:
				return nil, call.Refuse(call.BadRequest, "the request could not be read").WithStatus(http.StatusBadRequest).Because(err)
			}
		}
	}
	return nil, call.Refuse(call.TooLarge, fmt.Sprintf("the body is larger than %d bytes", limit))
}

// largeRequest is the size from which a body counts against the share until it has been written.
// A smaller one fits the connection's buffer, and goes out in one write with its headers only if it is not wrapped.
const largeRequest = 32 << 10

// Sending gives the request's memory back once r's body has left. A target may think for minutes.
func (s *Slot) Sending(r *http.Request) {
	if r.ContentLength <= largeRequest {
		s.GiveRequestMemory()
		return
	}
	r.Body = &sentBody{r.Body, s}
}

type sentBody struct {
	body io.ReadCloser
	slot *Slot
}

func (b *sentBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil {
		b.body = http.NoBody
		b.slot.GiveRequestMemory()
	}
	return n, err
}

func (b *sentBody) Close() error { return nil }

// Network returns the network that a request came from: anyone with one IPv6
// address has a whole /64. X-Forwarded-For is believed only as far as trusted proxies wrote it.
func Network(r *http.Request, trusted []netip.Prefix) netip.Prefix {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	addr := peer.Addr().Unmap()
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header["X-Forwarded-For"], ","), ",")) {
		next, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil || !slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(addr) }) {
			break
		}
		addr = next.Unmap()
	}
	network, _ := addr.Prefix(min(addr.BitLen(), 64))
	return network
}
