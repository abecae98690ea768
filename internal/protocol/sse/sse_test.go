package sse

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

const stream = "\ufeff: hello\n\nid: 1\nevent: message\nretry: 5\ndata:one\n\n\nid: 2\ndata:\n\ndata: t\n: within\ndata:wo\n\ndata: last"

func readAll(r io.Reader) ([]string, error) {
	var all []string
	for s := NewReader(r, 100); ; {
		e, err := s.Next()
		if err != nil {
			return all, err
		}
		all = append(all, fmt.Sprintf("%s|%s|%s", e.Type, e.ID, e.Data))
	}
}

func TestEveryLineEnd(t *testing.T) {
	want := []string{"||", "message|1|one", "|2|", "||t\nwo", "||last"}
	for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
		got, err := readAll(strings.NewReader(strings.ReplaceAll(stream, "\n", lineEnd)))
		if !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", lineEnd, got, err)
		}
	}
}

func TestTheLimit(t *testing.T) {
	for size, want := range map[int]error{100: io.EOF, 101: ErrTooLarge, 5000: ErrTooLarge} {
		if _, err := readAll(strings.NewReader("data: " + strings.Repeat("x", size) + "\n\n")); !errors.Is(err, want) {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}

// FuzzReader holds that how a stream is cut into reads changes nothing.
func FuzzReader(f *testing.F) {
	f.Add([]byte(stream))
	f.Add([]byte(strings.ReplaceAll(stream, "\n", "\r\n")))
	f.Fuzz(func(t *testing.T, stream []byte) {
		whole, wholeErr := readAll(bytes.NewReader(stream))
		cut, cutErr := readAll(iotest.OneByteReader(bytes.NewReader(stream)))
		if !slices.Equal(whole, cut) || !errors.Is(cutErr, wholeErr) {
			t.Fatalf("whole: %q, %v; byte by byte: %q, %v", whole, wholeErr, cut, cutErr)
		}
	})
}

// onceReader gives its bytes in one read, and notes a second, which on a connection would wait.
type onceReader struct {
	text  string
	reads int
}

func (r *onceReader) Read(b []byte) (int, error) {
	r.reads++
	if r.reads > 1 {
		return 0, io.EOF
	}
	return copy(b, r.text), nil
}

func TestAReadyEventIsNotWaitedFor(t *testing.T) {
	pieces := []string{"data: x", "data:", "xdata: y", "id: 1", ": note", "\n", "\n", "\r\n", "\r"}
	random, ready := rand.New(rand.NewPCG(1, 2)), 0
	for range 20_000 {
		source := &onceReader{text: "data: first\n\n"}
		for range random.IntN(10) {
			source.text += pieces[random.IntN(len(pieces))]
		}
		s := NewReader(source, 100)
		for _, err := s.Next(); err == nil && s.Ready(); ready++ {
			if _, err = s.Next(); source.reads > 1 {
				t.Fatalf("%q: an event that was ready had to be waited for", source.text)
			}
		}
	}
	if ready < 500 {
		t.Errorf("only %d events were ready", ready)
	}
}
