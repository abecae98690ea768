package jsontree

import (
	"bytes"
	"errors"
	"regexp"

	"github.com/go-json-experiment/json/jsontext"
)

// A Mender parses the messages of one reply, and repairs invalid text where Parse
// would refuse it. JavaScript cuts strings by UTF-16 unit, so a streaming server
// may end one member named "text" with half an emoji and start the next with the
// other half. The Mender moves the first half across, so that whoever checks the
// text sees the whole character. Any other invalid text becomes U+FFFD.
//
// The zero Mender is ready to use.
type Mender struct {
	half string // the escape of a high surrogate that waits for its low one
}

const escapeLen = len(`\ud83d`)

var (
	highSurrogate = regexp.MustCompile(`(?i)^\\ud[89ab]`)
	lowSurrogate  = regexp.MustCompile(`(?i)^\\ud[c-f]`)
)

// Parse reads the next message of the reply.
func (m *Mender) Parse(src []byte, o Options) (*Node, error) {
	n, err := Parse(src, o)
	if !errors.Is(err, ErrSyntax) {
		return n, err
	}
	mended, invalid := jsontext.AppendFormat(nil, m.rejoin(src), jsontext.AllowInvalidUTF8(true))
	if invalid != nil {
		return nil, err
	}
	return Parse(mended, o)
}

// rejoin returns src with the halves of each surrogate pair in the same text.
func (m *Mender) rejoin(src []byte) []byte {
	dec := jsontext.NewDecoder(bytes.NewBuffer(src), jsontext.AllowInvalidUTF8(true))
	var out []byte
	copied := 0
	for {
		token, err := dec.ReadToken()
		if err != nil {
			return append(out, src[copied:]...)
		}
		in, count := dec.StackIndex(dec.StackDepth())
		if isKey := in == '{' && count%2 == 1; !isKey || token.String() != "text" || dec.PeekKind() != '"' {
			continue
		}
		quoted, err := dec.ReadValue()
		if err != nil {
			return src
		}
		s, end := quoted[1:len(quoted)-1], int(dec.InputOffset())-1
		out, copied = append(out, src[copied:end-len(s)]...), end
		if lowSurrogate.Match(s) {
			out, m.half = append(out, m.half...), ""
		}
		if cut := len(s) - escapeLen; cut >= 0 && highSurrogate.Match(s[cut:]) {
			// After an odd number of backslashes, it is no escape but the letters "ud83d".
			if backslashes := cut - len(bytes.TrimRight(s[:cut], `\`)); backslashes%2 == 0 {
				s, m.half = s[:cut], string(s[cut:])
			}
		}
		out = append(out, s...)
	}
}
