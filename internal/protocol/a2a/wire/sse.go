package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// An sseReader splits a stream of server-sent events. Between events it holds
// only its small buffer.
type sseReader struct {
	r       *bufio.Reader
	limit   int64
	afterCR bool // a line feed now is the second half of a CRLF
}

func newSSEReader(r io.Reader, limit int64) *sseReader {
	return &sseReader{r: bufio.NewReaderSize(r, 1<<10), limit: limit}
}

// next returns the data of the next event, or nil for a comment or an event
// with no data, which keep a stream alive.
func (s *sseReader) next() ([]byte, error) {
	var buf []byte // the data lines so far, with their field names, then the line in hand
	start := 0     // of the data, after its first field name
	for {
		kept := len(buf)
		var err error
		if buf, err = s.appendLine(buf); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		line := bytes.TrimPrefix(buf[kept:], byteOrderMark)
		value, isData := bytes.CutPrefix(line, []byte("data:"))
		switch {
		case isData && kept == 0:
			start = len(buf) - len(value)
		case isData:
			buf = append(append(buf[:kept], '\n'), value...)
		default:
			buf = buf[:kept]
		}
		if err == nil && len(line) > 0 && (isData || kept > 0 || line[0] != ':') {
			continue
		}
		// A last event that lacks its blank line counts, as in the SDKs' clients.
		if data := bytes.TrimSpace(buf[start:]); len(data) > 0 {
			return data, nil
		}
		if err != nil || kept > 0 || len(line) > 0 {
			return nil, err
		}
	}
}

// sseSlack is room for an event's field names and ids, beside its data.
const sseSlack = 1 << 10

// appendLine appends the next line, which may end in CR, LF or both.
func (s *sseReader) appendLine(buf []byte) ([]byte, error) {
	for {
		if _, err := s.r.Peek(1); err != nil {
			return buf, err
		}
		chunk, _ := s.r.Peek(s.r.Buffered())
		if s.afterCR {
			if s.afterCR = false; chunk[0] == '\n' {
				_, _ = s.r.Discard(1)
				continue
			}
		}
		line, _, ended := bytes.Cut(chunk, []byte("\n"))
		line, _, s.afterCR = bytes.Cut(line, []byte("\r"))
		if int64(len(buf)+len(line)) > s.limit+sseSlack {
			return nil, ErrTooLarge
		}
		if len(line) > cap(buf)-len(buf) {
			// append grows a large slice by a quarter, and would copy an event five times.
			buf = append(make([]byte, 0, 2*len(buf)+len(line)), buf...)
		}
		buf = append(buf, line...)
		if ended || s.afterCR {
			_, _ = s.r.Discard(len(line) + 1)
			return buf, nil
		}
		_, _ = s.r.Discard(len(line))
	}
}
