// Package sse reads a stream of server-sent events. It knows no protocol.
package sse

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// ErrTooLarge means that an event is larger than the Reader's limit.
var ErrTooLarge = errors.New("an event is past the size limit")

// An Event is one event of a stream. One with no Data is a comment or an empty
// event, which servers send to keep a stream alive or to give it an id.
type Event struct {
	Type  string // the event field, or "" if there was none
	ID    string // the id field of this very event, or ""
	Retry string // the retry field, or ""
	Data  []byte // the data lines joined by line feeds, with no space at either end
}

// A Reader splits a stream into events. Lines may end in LF, CRLF or CR.
// Between events it keeps only a small buffer.
type Reader struct {
	r       *bufio.Reader
	limit   int64
	afterCR bool // if a line feed comes next, it is the second half of a CRLF
}

// NewReader returns a Reader that accepts events of up to limit bytes of data.
func NewReader(r io.Reader, limit int64) *Reader {
	return &Reader{r: bufio.NewReaderSize(r, 1<<10), limit: limit}
}

var byteOrderMark = []byte("\ufeff")

// Next returns the next event, and io.EOF after the last. A last event that
// lacks its blank line counts, as it does in the SDKs' clients.
func (s *Reader) Next() (Event, error) {
	var e Event
	var buf []byte // the data so far, and after it the line that is being read
	start := 0     // where the data begins in buf, after the first "data:"
	for {
		kept := len(buf)
		var err error
		buf, err = s.appendLine(buf)
		if err != nil && !errors.Is(err, io.EOF) {
			return Event{}, err
		}
		line := bytes.TrimPrefix(buf[kept:], byteOrderMark)
		field, value, hasColon := bytes.Cut(line, []byte(":"))
		isData, isComment := hasColon && string(field) == "data", hasColon && len(field) == 0
		switch {
		case isData && kept == 0:
			start = len(buf) - len(value)
		case isData:
			buf = append(append(buf[:kept], '\n'), value...)
		default:
			e.setField(field, value)
			buf = buf[:kept]
		}
		begun := len(buf) > 0 || e.ID != "" || e.Type != "" || e.Retry != ""
		if isComment && !begun {
			return Event{}, nil
		}
		if err == nil && (len(line) > 0 || !begun) {
			continue
		}
		data := bytes.TrimSpace(buf[start:])
		if int64(len(data)) > s.limit {
			return Event{}, ErrTooLarge
		}
		if len(data) == 0 {
			return e, err
		}
		e.Data = data
		return e, nil
	}
}

func (e *Event) setField(field, value []byte) {
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(field) {
	case "event":
		e.Type = string(value)
	case "id":
		e.ID = string(value)
	case "retry":
		e.Retry = string(value)
	}
}

// Begun reports whether some of the next event has already been read from the
// stream. Call it only between events.
func (s *Reader) Begun() bool {
	ahead, _ := s.r.Peek(s.r.Buffered())
	return len(bytes.Trim(ahead, "\r\n")) > 0
}

// Ready reports whether all of the next event has been read from the stream, so
// that Next will not wait. Call it only between events.
func (s *Reader) Ready() bool {
	ahead, _ := s.r.Peek(s.r.Buffered())
	for hasData := false; ; {
		line, rest, whole := bytes.Cut(ahead, []byte("\n"))
		if blank := len(line) == 0 || string(line) == "\r"; !whole || blank && hasData {
			return whole
		}
		hasData, ahead = hasData || bytes.HasPrefix(line, []byte("data:")), rest
	}
}

// slack is room for an event's field names and id, beside its data.
const slack = 1 << 10

// appendLine appends the next line to buf, without its line end.
func (s *Reader) appendLine(buf []byte) ([]byte, error) {
	for {
		if _, err := s.r.Peek(1); err != nil {
			return buf, err
		}
		chunk, _ := s.r.Peek(s.r.Buffered())
		if s.afterCR && chunk[0] == '\n' {
			s.afterCR = false
			_, _ = s.r.Discard(1)
			continue
		}
		line, _, endsInLF := bytes.Cut(chunk, []byte("\n"))
		line, _, s.afterCR = bytes.Cut(line, []byte("\r"))
		if int64(len(buf)+len(line)) > s.limit+slack {
			return nil, ErrTooLarge
		}
		if len(line) > cap(buf)-len(buf) {
			// append grows a large slice by only a quarter, and would copy an event five times.
			buf = append(make([]byte, 0, 2*len(buf)+len(line)), buf...)
		}
		buf = append(buf, line...)
		if endsInLF || s.afterCR {
			_, _ = s.r.Discard(len(line) + 1)
			return buf, nil
		}
		_, _ = s.r.Discard(len(line))
	}
}
