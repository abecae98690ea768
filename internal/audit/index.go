package audit

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"
)

// An index has one fixed-width row for each call in a block, in order of time,
// with fingerprints of the fields that are searched. Scanning a million rows
// takes milliseconds, and a row costs far less to write than a B-tree entry.
// It is derived from the records, and verification derives it again.
type index struct {
	kinds []kind
	rows  []byte
}

// A kind is what many calls of a block have in common, spelled out once.
type kind struct {
	caller, agent, decision, reason string
	call, pending                   bool
}

type row struct {
	time                 int64
	call                 uint32
	batch                Position
	offset, kind         uint16
	subject, task, chain uint16
}

const rowSize = 30

var le = binary.LittleEndian

func (r row) appendTo(b []byte) []byte {
	b = le.AppendUint64(le.AppendUint32(le.AppendUint64(b, uint64(r.time)), r.call), uint64(r.batch))
	for _, n := range [...]uint16{r.offset, r.kind, r.subject, r.task, r.chain} {
		b = le.AppendUint16(b, n)
	}
	return b
}

func (x *index) len() int { return len(x.rows) / rowSize }

func (x *index) read(i int, r *row) {
	b := x.rows[i*rowSize:][:rowSize]
	r.time, r.call, r.batch = int64(le.Uint64(b)), le.Uint32(b[8:]), Position(le.Uint64(b[12:]))
	r.offset, r.kind = le.Uint16(b[20:]), le.Uint16(b[22:])
	r.subject, r.task, r.chain = le.Uint16(b[24:]), le.Uint16(b[26:]), le.Uint16(b[28:])
}

func (r row) position() Position { return r.batch + Position(r.offset) }

// compareRows puts the records of one call side by side, the latest last.
func compareRows(a, b row) int {
	if a.time != b.time {
		return cmp.Compare(a.time, b.time)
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
func fingerprint(s string) uint32 {
	h := uint32(2166136261)
	for i := range len(s) {
		h = (h ^ uint32(s[i])) * 16777619
	}
	return h
}

func short(s string) uint16 {
	h := fingerprint(s)
	return uint16(h ^ h>>16)
}

// An Indexer builds the index of one block, of up to 65,535 records.
type Indexer struct {
	numbers map[kind]uint16
	kinds   []string // encoded, by number
	rows    []row
}

// Len returns how many records have been added.
func (x *Indexer) Len() int { return len(x.rows) }

// Add indexes a record.
func (x *Indexer) Add(e *Entry) {
	f := &e.fields
	k := kind{f[fCaller], f[fAgent], f[fDecision], f[fReason], isCall(f[fOperation]), f.Pending()}
	n, ok := x.numbers[k]
	if !ok {
		if x.numbers == nil {
			x.numbers = map[kind]uint16{}
		}
		n = uint16(len(x.numbers))
		x.numbers[k] = n
		var b []byte
		for _, s := range [...]string{k.caller, k.agent, k.decision, k.reason, flag(k.call), flag(k.pending)} {
			b = AppendField(b, s)
		}
		x.kinds = append(x.kinds, string(b))
	}
	x.rows = append(x.rows, row{
		int64(f.number(fTime)), fingerprint(f[fCall]), e.batch, uint16(e.Position - e.batch), n,
		short(f[fSubject]), short(f[fTask]), short(f[fChain]),
	})
}

func flag(set bool) string {
	if set {
		return "\x01"
	}
	return ""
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
	kinds := slices.Sorted(slices.Values(x.kinds))
	renumber := make([]int, len(kinds))
	for i, k := range x.kinds {
		renumber[i], _ = slices.BinarySearch(kinds, k)
	}
	b.Index = slices.Grow(AppendField(nil, strings.Join(kinds, "")), len(rows)*rowSize)
	for _, r := range rows {
		r.kind = uint16(renumber[r.kind])
		b.Index = r.appendTo(b.Index)
	}
	*x = Indexer{rows: x.rows[:0]}
	return b
}

var errIndex = &Tampered{Problem: "an index of the audit log was edited, and cannot be read"}

func parseIndex(b []byte) (*index, error) {
	kinds, rows, ok := CutField(b)
	x := &index{rows: rows}
	for rest := string(kinds); ok && rest != ""; {
		var f [6]string
		for i := 0; ok && i < len(f); i++ {
			f[i], rest, ok = CutField(rest)
		}
		x.kinds = append(x.kinds, kind{f[0], f[1], f[2], f[3], f[4] != "", f[5] != ""})
	}
	var r row
	for i := 0; ok && i < x.len(); i++ {
		x.read(i, &r)
		ok = int(r.kind) < len(x.kinds)
	}
	if !ok {
		return nil, errIndex
	}
	return x, nil
}
