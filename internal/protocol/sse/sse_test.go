package sse

import (
	"bytes"
	"errors"
	"fmt"
	"io"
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
