package targets

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// A body up to this size is kept until the target answers.
	smallBody = 32 << 10
	// A larger one is kept for this long after it was written. A redirect comes at
	// once, but an agent may think for minutes, and many such bodies would fill the memory.
	redirectWait = time.Second
	maxLingering = 64 << 20
)

// lingering bounds the large bodies, of all targets, that are kept after they were
// written. Callers' limits on memory no longer count those.
var lingering = semaphore.NewWeighted(maxLingering)

var errBodyReleased = errors.New("the agent redirected a large request that is no longer in memory; have its card name the final URL")

// A keptBody is a copy of a request's body, so that the request can go to another
// connection or follow a redirect. A nil *keptBody stands for no body.
type keptBody struct {
	mu   sync.Mutex
	data []byte
	// original is read to its end only once the copy has been written. That is
	// when the caller stops counting the body against its limit on memory.
	original io.ReadCloser
	// charged is what the body has taken from lingering.
	charged int64
	// awaited is the reader of the request whose answer has not come yet, or nil.
	awaited *largeReader
}

// keepBody copies the body of req. Its errors are [ErrNotSent].
func keepBody(req *http.Request) (*keptBody, error) {
	if req.Body == nil || req.Body == http.NoBody {
		return nil, nil
	}
	b := &keptBody{original: req.Body}
	var err error
	if req.ContentLength > 0 {
		b.data = make([]byte, req.ContentLength)
		_, err = io.ReadFull(req.Body, b.data)
	} else {
		b.data, err = io.ReadAll(req.Body)
	}
	if err != nil {
		b.release()
		return nil, notSent(err)
	}
	return b, nil
}

// sendWith gives req the body, and makes one round trip. req gets no GetBody,
// with which net/http would send a message again after the agent may have read it.
func (b *keptBody) sendWith(transport http.RoundTripper, req *http.Request) (*http.Response, error) {
	req.Body, req.GetBody = nil, nil
	if b != nil {
		body, size, err := b.open()
		if err != nil {
			return nil, err
		}
		defer b.answered()
		req.Body, req.ContentLength = io.NopCloser(body), size
	}
	return transport.RoundTrip(req)
}

func (b *keptBody) open() (body io.Reader, size int64, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.data == nil:
		return nil, 0, errBodyReleased
	case len(b.data) <= smallBody:
		// net/http knows this reader, and writes it in one packet with the headers.
		return bytes.NewReader(b.data), int64(len(b.data)), nil
	}
	b.awaited = &largeReader{body: b, rest: b.data}
	return b.awaited, int64(len(b.data)), nil
}

func (b *keptBody) answered() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.awaited = nil
}

// release lets go of the body. It may be called more than once.
func (b *keptBody) release() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.releaseLocked()
}

func (b *keptBody) releaseLocked() {
	b.finishOriginal()
	if b.charged > 0 {
		lingering.Release(b.charged)
	}
	b.data, b.charged = nil, 0
}

func (b *keptBody) finishOriginal() {
	if b.original != nil {
		_, _ = io.Copy(io.Discard, b.original) // nothing is left but its end
		b.original.Close()
		b.original = nil
	}
}

// A largeReader has its body released if no answer comes soon after the last byte.
type largeReader struct {
	body *keptBody
	rest []byte
}

func (r *largeReader) Read(p []byte) (int, error) {
	if r.rest == nil {
		return 0, io.EOF
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	if len(r.rest) == 0 {
		r.rest = nil // an empty slice would still keep the bytes alive
		r.written()
	}
	return n, nil
}

// written keeps the body for a redirect, if there is room.
func (r *largeReader) written() {
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.awaited != r {
		return // the answer has come already
	}
	if size := int64(len(b.data)); b.charged == 0 && lingering.TryAcquire(size) {
		b.charged = size
	}
	if b.charged == 0 {
		b.releaseLocked()
		return
	}
	b.finishOriginal()
	time.AfterFunc(redirectWait, r.releaseIfAwaited)
}

func (r *largeReader) releaseIfAwaited() {
	r.body.mu.Lock()
	defer r.body.mu.Unlock()
	if r.body.awaited == r {
		r.body.releaseLocked()
	}
}
