package audit

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// An index has one fixed-width row for each call in a block, in order of time,
// with fingerprints of the fields that are searched. Scanning a million rows
// takes milliseconds, and a row costs far less to write than a B-tree entry.
// It is derived from the records, and verification derives it again.
type index struct {
	classes []class
	rows    []byte
}

// A class is the fields that many calls of a block have in common. It is stored once, and rows give its number.
type class struct {
	caller, agent, tool, decision, reason string
	would, wouldReason, draft             string
	count                                 int
	call, pending                         bool
	opening                               bool // see row
}

// classOf returns the part of r's class that a Filter looks at.
func classOf(r *Record) class {
	return class{
		caller: r.Caller, agent: r.Agent, tool: r.Tool, decision: r.Decision, reason: r.Reason,
		would: r.Would, wouldReason: r.WouldReason, draft: r.Draft, call: r.IsCall(),
	}
}

// A class is stored as six strings: caller, agent, decision, reason, kind and pending.
// The indexes of format 1 must stay as they are, so the fields that it lacked follow
// the flag in kind, each as in a record and only if it is set.
var laterClassFields = []protowire.Number{toolField, countField, wouldField, wouldReasonField, draftField}

func (v values) appendKind(b []byte) []byte {
	if v.isCall() {
		b = append(b, callFlag...)
	}
	for _, number := range laterClassFields {
		if len(v[number]) > 0 {
			b = appendField(b, number, v[number])
		}
	}
	return b
}

func parseClass(texts []string, later values) (class, bool) {
	fields, call := strings.CutPrefix(texts[4], callFlag)
	clear(later)
	ok := later.read([]byte(fields))
	return class{
		caller: texts[0], agent: texts[1], decision: texts[2], reason: texts[3], call: call,
		pending: texts[5] != "", opening: texts[5] == openingFlag,
		tool: string(later[toolField]), count: int(toNumber(later[countField])),
		would: string(later[wouldField]), wouldReason: string(later[wouldReasonField]), draft: string(later[draftField]),
	}, ok
}

type row struct {
	time                 int64
	call                 uint32
	batch                Position
	offset, class        uint16
	subject, task, chain uint16
	// opening says that its call's target had not answered yet. Such a record comes before
	// the call's others wherever it stands: one that is stored with documents is in another
	// writer's chain, and positions do not order those. It is kept in the class.
	opening bool
}

const rowSize = 30

var le = binary.LittleEndian

func (r row) appendTo(b []byte) []byte {
	b = le.AppendUint64(le.AppendUint32(le.AppendUint64(b, uint64(r.time)), r.call), uint64(r.batch))
	for _, n := range [...]uint16{r.offset, r.class, r.subject, r.task, r.chain} {
		b = le.AppendUint16(b, n)
	}
	return b
}

func (x *index) len() int { return len(x.rows) / rowSize }

func (x *index) read(i int, r *row) {
	b := x.rows[i*rowSize:][:rowSize]
	r.time, r.call, r.batch = int64(le.Uint64(b)), le.Uint32(b[8:]), Position(le.Uint64(b[12:]))
	r.offset, r.class = le.Uint16(b[20:]), le.Uint16(b[22:])
	r.subject, r.task, r.chain = le.Uint16(b[24:]), le.Uint16(b[26:]), le.Uint16(b[28:])
	r.opening = int(r.class) < len(x.classes) && x.classes[r.class].opening
}

func (r row) position() Position { return r.batch + Position(r.offset) }

// compareRows puts the records of one call side by side, the latest last.
func compareRows(a, b row) int {
	if a.time != b.time {
		return cmp.Compare(a.time, b.time)
	}
	if a.call == b.call && a.opening != b.opening {
		if a.opening {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.call, b.call), cmp.Compare(a.position(), b.position()))
}

func sameCall(a, b row) bool { return a.time == b.time && a.call == b.call }

// latest keeps the last record of each call, in order of time.
func latest(rows []row) []row {
	slices.SortFunc(rows, compareRows)
	kept := rows[:0]
	for i, r := range rows {
		if i+1 == len(rows) || !sameCall(r, rows[i+1]) {
			kept = append(kept, r)
		}
	}
	return kept
}

// fingerprint is FNV-1a. A false match costs one batch read in vain.
func fingerprint[T string | []byte](s T) uint32 {
	h := uint32(2166136261)
	for i := range len(s) {
		h = (h ^ uint32(s[i])) * 16777619
	}
	return h
}

func shortFingerprint[T string | []byte](s T) uint16 {
	h := fingerprint(s)
	return uint16(h ^ h>>16)
}

// An Indexer builds the index of one block, of up to 65,535 records.
type Indexer struct {
	numbers map[string]uint16 // of each class, by its encoding
	classes []string          // encoded, by number
	rows    []row
}

// Len returns how many records have been added.
func (x *Indexer) Len() int { return len(x.rows) }

// Add indexes a record.
func (x *Indexer) Add(e *Entry) {
	v := e.values
	// The indexes of format 1 are signed as they are, so its records are ordered by position alone.
	pending, opening := flag(v.Pending()), e.format > 1 && v.Pending() && len(v[stateField]) == 0
	if opening {
		pending = []byte(openingFlag)
	}
	class, kind := make([]byte, 0, 256), v.appendKind(make([]byte, 0, 64))
	for _, value := range [...][]byte{v[callerField], v[agentField], v[decisionField], v[reasonField], kind, pending} {
		class = protowire.AppendBytes(class, value)
	}
	n, ok := x.numbers[string(class)]
	if !ok {
		if x.numbers == nil {
			x.numbers = map[string]uint16{}
		}
		n = uint16(len(x.classes))
		x.classes = append(x.classes, string(class))
		x.numbers[x.classes[n]] = n
	}
	x.rows = append(x.rows, row{
		time: int64(toNumber(v[timeField])), call: fingerprint(v[callField]), batch: e.batch, offset: uint16(e.Position - e.batch), class: n,
		subject: shortFingerprint(v[subjectField]), task: shortFingerprint(v[taskField]), chain: shortFingerprint(v[chainField]), opening: opening,
	})
}

const (
	callFlag    = "\x01" // no field's tag starts with this byte
	openingFlag = "\x02"
)

func flag(set bool) []byte {
	if set {
		return []byte{1}
	}
	return nil
}

// A Block is an index and the times, in Unix nanoseconds, that it spans.
type Block struct {
	Number         int64
	Oldest, Newest int64
	Index          []byte // nil until it is loaded
}

// Block returns the index of what was added, in whatever order, and empties x.
func (x *Indexer) Block() Block {
	rows := latest(x.rows)
	b := Block{Oldest: math.MaxInt64, Newest: math.MinInt64}
	if len(rows) > 0 {
		b.Oldest, b.Newest = rows[0].time, rows[len(rows)-1].time
	}
	classes := slices.Sorted(slices.Values(x.classes))
	renumber := make([]int, len(classes))
	for i, k := range x.classes {
		renumber[i], _ = slices.BinarySearch(classes, k)
	}
	b.Index = slices.Grow(protowire.AppendString(nil, strings.Join(classes, "")), len(rows)*rowSize)
	for _, r := range rows {
		r.class = uint16(renumber[r.class])
		b.Index = r.appendTo(b.Index)
	}
	*x = Indexer{rows: x.rows[:0]}
	return b
}

var errIndex = &Tampered{Problem: "an index of the audit log was edited, and cannot be read"}

func parseIndex(b []byte) (*index, error) {
	classes, n := protowire.ConsumeBytes(b)
	texts, ok := cutList(classes)
	if n < 0 || !ok || len(texts)%6 != 0 {
		return nil, errIndex
	}
	x := &index{rows: b[n:]}
	scratch := newValues()
	for t := range slices.Chunk(texts, 6) {
		k, ok := parseClass(t, scratch)
		if !ok {
			return nil, errIndex
		}
		x.classes = append(x.classes, k)
	}
	var r row
	for i := range x.len() {
		x.read(i, &r)
		if int(r.class) >= len(x.classes) {
			return nil, errIndex
		}
	}
	return x, nil
}
