package audit

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
)

// Format is the version of the encoding that this release writes. docs/audit.md
// publishes it, and stored logs depend on it.
const Format = 2

// maxText bounds each string of a record, or one refused call could fill the
// disk with a huge name.
const maxText = 4096

// A field is a member of Record, as its struct tags describe it.
type field struct {
	index  int // in the struct
	number protowire.Number
	name   string // in JSON and CSV
	shape  shape
}

// A shape is one of the types that a member of Record may have.
type shape int

const (
	textShape shape = iota
	listShape
	jsonShape
	timeShape
	intShape
	floatShape
	boolShape
)

var shapes = map[reflect.Type]shape{
	reflect.TypeFor[string](): textShape, reflect.TypeFor[[]string](): listShape, reflect.TypeFor[jsontext.Value](): jsonShape,
	reflect.TypeFor[time.Time](): timeShape, reflect.TypeFor[int](): intShape, reflect.TypeFor[int64](): intShape,
	reflect.TypeFor[float64](): floatShape, reflect.TypeFor[bool](): boolShape,
}

var (
	fieldsAsDeclared = readFields()
	fieldsByNumber   = slices.SortedFunc(slices.Values(fieldsAsDeclared), func(a, b field) int { return cmp.Compare(a.number, b.number) })
	lastField        = fieldsByNumber[len(fieldsByNumber)-1].number
)

func readFields() (fields []field) {
	for member := range reflect.TypeFor[Record]().Fields() {
		if member.Tag.Get("json") == "-" {
			continue
		}
		number, err := strconv.Atoi(member.Tag.Get("field"))
		shape, known := shapes[member.Type]
		if err != nil || !known {
			panic(fmt.Sprintf("audit.Record.%s has no field number, or a type that cannot be stored", member.Name))
		}
		name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
		fields = append(fields, field{member.Index[0], protowire.Number(number), name, shape})
	}
	return fields
}

func numberOf(name string) protowire.Number {
	return fieldsByNumber[slices.IndexFunc(fieldsByNumber, func(f field) bool { return f.name == name })].number
}

// The fields that are read without decoding the whole record.
var (
	callField        = numberOf("call")
	chainField       = numberOf("chain")
	timeField        = numberOf("time")
	subjectField     = numberOf("subject")
	callerField      = numberOf("caller")
	agentField       = numberOf("agent")
	operationField   = numberOf("operation")
	decisionField    = numberOf("decision")
	reasonField      = numberOf("reason")
	taskField        = numberOf("task")
	stateField       = numberOf("state")
	statusField      = numberOf("status")
	durationField    = numberOf("duration_ms")
	kindField        = numberOf("kind")
	wouldField       = numberOf("would")
	wouldReasonField = numberOf("would_reason")
	draftField       = numberOf("draft")
	protocolField    = numberOf("protocol")
	toolField        = numberOf("tool")
	countField       = numberOf("count")
	taintSetField    = numberOf("taint_set")
)

// Encode appends r's fields to b, for HashChain.Append. It first makes them fit for
// export: an export is verified by encoding it again, so each value must survive JSON.
func (r *Record) Encode(b []byte) []byte {
	if r.Time.IsZero() || r.Call == "" || r.Kind == "" {
		r = completed(*r)
	}
	return r.appendFields(b, true)
}

func completed(r Record) *Record {
	if r.Time.IsZero() {
		r.Time = time.Now()
	}
	if r.Call == "" {
		r.Call = NewID(r.Time)
	}
	r.Kind = cmp.Or(r.Kind, KindCall)
	return &r
}

// tidyJSON drops the spaces from JSON, and quotes what is not JSON.
func tidyJSON(text []byte) []byte {
	formatted, err := jsontext.AppendFormat(make([]byte, 0, len(text)), text, jsontext.PreserveRawStrings(true))
	if err != nil {
		formatted, _ = jsontext.AppendQuote(nil, tidy(string(text))) // tidy leaves nothing to refuse
	}
	return formatted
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

// appendFields leaves out the fields that are not set, which is why a new field
// does not change the encoding of an old record.
func (r *Record) appendFields(b []byte, tidied bool) []byte {
	text := func(v reflect.Value) string {
		if tidied {
			return tidy(v.String())
		}
		return v.String()
	}
	record, scratch := reflect.ValueOf(r).Elem(), make([]byte, 0, 512)
	for _, f := range fieldsByNumber {
		value := scratch
		switch v := record.Field(f.index); f.shape {
		case textShape:
			if v.Len() > 0 {
				b = protowire.AppendString(protowire.AppendTag(b, f.number, protowire.BytesType), text(v))
			}
		case listShape:
			for i := range v.Len() {
				value = protowire.AppendString(value, text(v.Index(i)))
			}
		case jsonShape:
			claims := v.Bytes()
			if tidied && len(claims) > 0 {
				claims = tidyJSON(claims)
			}
			value = append(value, claims...)
		case timeShape:
			t, _ := reflect.TypeAssert[time.Time](v)
			value = appendNumber(value, uint64(t.UnixNano()))
		case intShape:
			value = appendNumber(value, uint64(v.Int()))
		case floatShape:
			value = appendNumber(value, math.Float64bits(v.Float()))
		case boolShape:
			if v.Bool() {
				value = append(value, 1)
			}
		}
		if len(value) > 0 {
			b = appendField(b, f.number, value)
		}
	}
	return b
}

func appendField(b []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), value)
}

// set gives the member v the value that appendFields wrote as b.
func (f field) set(v reflect.Value, b []byte) {
	switch f.shape {
	case textShape:
		v.SetString(string(b))
	case listShape:
		items, _ := cutList(b)
		v.Set(reflect.ValueOf(items))
	case jsonShape:
		v.SetBytes(slices.Clone(b))
	case timeShape:
		v.Set(reflect.ValueOf(time.Unix(0, int64(toNumber(b))).UTC()))
	case intShape:
		v.SetInt(int64(toNumber(b)))
	case floatShape:
		v.SetFloat(math.Float64frombits(toNumber(b)))
	case boolShape:
		v.SetBool(true)
	}
}

func appendNumber(b []byte, n uint64) []byte {
	if n == 0 {
		return b
	}
	return binary.BigEndian.AppendUint64(b, n)
}

func toNumber(b []byte) uint64 {
	if len(b) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(b)
}

// cutList splits strings that each stand behind their length.
func cutList(b []byte) (items []string, ok bool) {
	for len(b) > 0 {
		item, n := protowire.ConsumeString(b)
		if n < 0 {
			return items, false
		}
		items, b = append(items, item), b[n:]
	}
	return items, true
}

// values holds the bytes of each field of one record, by number.
type values [][]byte

func newValues() values { return make(values, lastField+1) }

// read sets the fields that b has, and leaves the others as they are.
func (v values) read(b []byte) (ok bool) {
	for len(b) > 0 {
		number, wireType, n := protowire.ConsumeTag(b)
		if n < 0 || wireType != protowire.BytesType || number > lastField {
			return false
		}
		value, m := protowire.ConsumeBytes(b[n:])
		if m < 0 {
			return false
		}
		v[number], b = value, b[n+m:]
	}
	return true
}

// formatMark is hashed ahead of a record's fields, so that no record of format 2
// can be passed off as another of format 1. It is a 2 written in two bytes, and
// format 1 starts with a length that is written as briefly as it can be.
const formatMark = "\x82\x00"

// appendHashed appends the bytes that stand for the record in its chain.
func (v values) appendHashed(b []byte, format int64) []byte {
	if format == 1 {
		return v.appendFormat1(b)
	}
	b = append(b, formatMark...)
	for number, value := range v {
		if len(value) > 0 {
			b = appendField(b, protowire.Number(number), value)
		}
	}
	return b
}

// Record decodes the fields.
func (v values) Record() *Record {
	r := &Record{Time: time.Unix(0, 0).UTC()}
	record := reflect.ValueOf(r).Elem()
	for _, f := range fieldsByNumber {
		if len(v[f.number]) > 0 {
			f.set(record.Field(f.index), v[f.number])
		}
	}
	return r
}

// TaintSet returns that field alone.
func (v values) TaintSet() string { return string(v[taintSetField]) }

func (v values) isCall() bool { return string(v[kindField]) == KindCall }

// Pending reports whether this is the record of a call that has yet to end.
func (v values) Pending() bool {
	return v.isCall() && toNumber(v[statusField]) == 0 && string(v[decisionField]) != Deny
}
