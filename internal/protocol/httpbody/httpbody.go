// Package httpbody reads the body of a target's reply, within a limit. It knows no protocol.
package httpbody

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// UnknownSize is the size of a body that does not say how long it is.
const UnknownSize = -1

// Inflate undoes a reply's compression. hopguard asks for none, but a server in
// front of the target may apply it anyway.
func Inflate(resp *http.Response) (body io.Reader, size int64, err error) {
	switch strings.ToLower(resp.Header.Get("Content-Encoding")) {
	case "", "identity":
		return resp.Body, resp.ContentLength, nil
	case "gzip", "x-gzip":
		body, err = gzip.NewReader(resp.Body)
	case "deflate":
		body, err = zlib.NewReader(resp.Body)
	default:
		err = errors.New("the reply's Content-Encoding is neither gzip nor deflate")
	}
	return body, UnknownSize, Unexpected(err)
}

// ReadAll reads size bytes or, if that is unknown, all there are.
func ReadAll(r io.Reader, size, limit int64) ([]byte, error) {
	if size > limit {
		return nil, jsontree.ErrTooLarge
	}
	if size >= 0 {
		b := make([]byte, size)
		_, err := io.ReadFull(r, b)
		return b, Unexpected(err)
	}
	b, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(b)) > limit {
		return nil, jsontree.ErrTooLarge
	}
	return b, err
}

// Unexpected turns io.EOF into an error, so that a reply that was cut short is not taken for a whole one.
func Unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
