package audit

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// The canonical encoding of a record, which is what is hashed, is these fields
// in this order, each as a uvarint length and that many bytes. docs/audit.md
// publishes it, and stored logs depend on it.
const (
	fCall = iota
	fChain
	fParent
	fSubject
	fIssuer
	fCaller
	fAgent
	fOperation
	fDecision
	fReason
	fTask
)

const (
	numTexts = 21 // those above, and the rest of Record.texts
	numLists = 8
)

const (
	fTime = numTexts + numLists + iota
	fStatus
	fDuration
	fClaims
	fUnnarrowed
	numFields
)

// maxText bounds each string of a record, or one refused call could fill the
// disk with a huge name.
const maxText = 4096

func (r *Record) texts() [numTexts]*string {
	return [...]*string{
		&r.Call, &r.Chain, &r.Parent, &r.Subject, &r.Issuer, &r.Caller, &r.Agent, &r.Operation, &r.Decision, &r.Reason, &r.Task,
		&r.Context, &r.State, &r.Policy, &r.Card, &r.Trace, &r.Binding, &r.Credential, &r.Detail, &r.Approval, &r.DecidedBy,
	}
}

func (r *Record) lists() [numLists]*[]string {
	return [...]*[]string{&r.ScopesHeld, &r.ScopesGranted, &r.ScopesOffered, &r.Taint, &r.Findings, &r.Path, &r.Gained, &r.Derived}
}

// Encode appends r's canonical encoding to b, first making r fit for export:
// an export is verified by encoding it again, so each value must survive JSON.
func (r Record) Encode(b []byte) []byte {
	if r.Time.IsZero() {
		r.Time = time.Now()
	}
	if r.Call == "" {
		r.Call = NewID(r.Time)
	}
	if len(r.Claims) > 0 {
		claims, err := jsontext.AppendFormat(make([]byte, 0, len(r.Claims)), r.Claims, jsontext.PreserveRawStrings(true))
		if err != nil {
			claims, _ = jsontext.AppendQuote(nil, tidy(string(r.Claims))) // tidy leaves nothing to refuse
		}
		r.Claims = claims
	}
	return r.encode(b, tidy)
}

func tidy(s string) string {
	if len(s) <= maxText && utf8.ValidString(s) {
		return s
	}
	if len(s) > maxText {
		s = s[:maxText] + "…"
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

func (r *Record) encode(b []byte, clean func(string) string) []byte {
	for _, s := range r.texts() {
		b = AppendField(b, clean(*s))
	}
	for _, list := range r.lists() {
		start := len(b)
		for _, s := range *list {
			b = AppendField(b, clean(s))
		}
		var size [binary.MaxVarintLen64]byte
		b = slices.Insert(b, start, binary.AppendUvarint(size[:0], uint64(len(b)-start))...)
	}
	for _, n := range [...]uint64{uint64(r.Time.UnixNano()), uint64(r.Status), math.Float64bits(r.DurationMS)} {
		b = binary.BigEndian.AppendUint64(append(b, 8), n)
	}
	b = AppendField(b, r.Claims)
	if r.Unnarrowed {
		return append(b, 1, 1)
	}
	return append(b, 0)
}

// fields holds the values of a record's canonical fields.
type fields [numFields]string

func (f *fields) appendTo(b []byte) []byte {
	for _, s := range f {
		b = AppendField(b, s)
	}
	return b
}

func (f *fields) number(i int) (n uint64) {
	if len(f[i]) == 8 {
		n = binary.BigEndian.Uint64([]byte(f[i]))
	}
	return n
}

// Record decodes the fields.
func (f *fields) Record() *Record {
	r := &Record{
		Time:       time.Unix(0, int64(f.number(fTime))).UTC(),
		Status:     int(f.number(fStatus)),
		DurationMS: math.Float64frombits(f.number(fDuration)),
		Unnarrowed: f[fUnnarrowed] != "",
	}
	for i, s := range r.texts() {
		*s = f[i]
	}
	for i, list := range r.lists() {
		for item, rest, ok := CutField(f[numTexts+i]); ok; item, rest, ok = CutField(rest) {
			*list = append(*list, item)
		}
	}
	if f[fClaims] != "" {
		r.Claims = jsontext.Value(f[fClaims])
	}
	return r
}

// Pending reports whether this is the record of a call that has yet to end.
func (f *fields) Pending() bool {
	return f.number(fStatus) == 0 && f[fDecision] != Deny && isCall(f[fOperation])
}

// AppendField appends v to b behind its length.
func AppendField[T ~string | ~[]byte](b []byte, v T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(v))), v...)
}

// CutField takes what AppendField wrote off the front of s.
func CutField[T string | []byte](s T) (v, rest T, ok bool) {
	n, s, ok := cutUvarint(s)
	if !ok || n > uint64(len(s)) {
		return v, rest, false
	}
	return s[:n], s[n:], true
}

func cutUvarint[T string | []byte](s T) (n uint64, rest T, ok bool) {
	for i := range min(len(s), binary.MaxVarintLen64) {
		n |= uint64(s[i]&0x7f) << (7 * i)
		if s[i] < 0x80 {
			return n, s[i+1:], true
		}
	}
	return 0, rest, false
}
