package audit

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"

	"google.golang.org/protobuf/encoding/protowire"
)

// A Position names a record: its writer in the high 32 bits, and its number in
// that writer's chain, from 1, in the low ones.
type Position int64

// MaxSeq is the most records that one chain can hold.
const MaxSeq = 1<<32 - 1

// At returns the position of a writer's record.
func At(writer, seq int64) Position { return Position(writer<<32 + seq) }

// Writer returns the number of the writer. Each has one hash chain.
func (p Position) Writer() int64 { return int64(p >> 32) }

// Seq returns the record's number in its chain.
func (p Position) Seq() int64 { return int64(p & MaxSeq) }

func (p Position) String() string { return fmt.Sprintf("record %d of writer %d", p.Seq(), p.Writer()) }

// A Hash is a SHA-256 digest.
type Hash [sha256.Size]byte

// MarshalText writes h in hex.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != 2*len(h) {
		return errors.New("a hash has 64 hex digits")
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// A Link is a point in a chain: a record, and the hash of the chain so far.
// A chain starts at number 0 with a hash of zeros.
type Link struct {
	Position Position
	Hash     Hash
}

// A Tampered error says where the log stops being what was written.
type Tampered struct {
	Position Position // zero if the fault is not in one record
	Call     string   // the call's id as it is stored now, which may be forged
	Problem  string
}

func (t *Tampered) Error() string {
	switch {
	case t.Position == 0:
		return t.Problem
	case t.Call == "":
		return fmt.Sprintf("%v %s", t.Position, t.Problem)
	}
	return fmt.Sprintf("%v (call %q) %s", t.Position, t.Call, t.Problem)
}

const (
	altered  = "is not what was written there: it was edited, inserted or moved, or took the place of one that was removed"
	removed  = "was removed"
	inserted = "was inserted or moved"
)

// A HashChain extends or follows one writer's records from its Link.
type HashChain struct {
	Link
	Key Key

	// These are kept from one record to the next, to spare allocations.
	buf               []byte
	mac               hash.Hash
	previous, current values
}

// start moves c on to the next record, and returns the bytes that are hashed ahead of it.
func (c *HashChain) start() []byte {
	c.Position++
	return binary.BigEndian.AppendUint64(append(c.buf[:0], c.Hash[:]...), uint64(c.Position))
}

// finish takes what start returned, with the record appended.
func (c *HashChain) finish(b []byte) { c.buf, c.Hash = b, sha256.Sum256(b) }

// tag returns the tag of the record that c is at. It is valid until c is used again.
func (c *HashChain) tag(format int64) []byte {
	if format == 1 {
		return c.Key.format1Tag(c.Hash)
	}
	if c.mac == nil {
		c.mac = c.Key.newMAC()
	}
	c.mac.Reset()
	c.mac.Write(c.Hash[:])
	return c.mac.Sum(c.buf[:0])[:tagSize]
}

// Append adds encoded records to the chain, and returns them as one batch.
//
// The records of a commit have much in common. So each is stored as its tag
// and only the fields that differ from the record before it, where an empty
// field is one that is no longer set.
func (c *HashChain) Append(records [][]byte) Batch {
	b := Batch{First: c.Position + 1, Format: Format, Body: make([]byte, 0, 512+256*len(records))}
	if c.current == nil {
		c.previous, c.current = newValues(), newValues()
	}
	clear(c.previous)
	previous, current, changed := c.previous, c.current, make([]byte, 0, 1024)
	for _, record := range records {
		clear(current)
		current.read(record)
		c.finish(append(append(c.start(), formatMark...), record...))
		changed = changed[:0]
		for number, value := range current {
			if !bytes.Equal(value, previous[number]) {
				changed = appendField(changed, protowire.Number(number), value)
			}
		}
		b.Body = protowire.AppendBytes(append(b.Body, c.tag(Format)...), changed)
		previous, current = current, previous
	}
	return b
}

// Follow checks that b is what was appended next, and visits its records with
// c at each one's Link.
func (c *HashChain) Follow(b Batch, visit func(*Entry) error) error {
	if b.First > c.Position+1 {
		return &Tampered{Position: c.Position + 1, Problem: removed}
	}
	return b.Each(func(e *Entry) error {
		if e.Position != c.Position+1 {
			return &Tampered{e.Position, string(e.values[callField]), inserted}
		}
		c.finish(e.appendHashed(c.start(), b.Format))
		if !hmac.Equal(c.tag(b.Format), e.tag) {
			return &Tampered{e.Position, string(e.values[callField]), altered}
		}
		return visit(e)
	})
}

// Reached checks that c has come to the end of s.
func (c *HashChain) Reached(s Span) error {
	switch end := s.To(); {
	case c.Position < end.Position:
		return &Tampered{Position: c.Position + 1, Problem: removed}
	case c.Position > end.Position:
		return &Tampered{Position: end.Position + 1, Problem: inserted}
	case c.Hash != end.Hash:
		return &Tampered{Position: s.From().Position + 1, Problem: fmt.Sprintf("or one after it, up to record %d, is not what was signed", s.Last)}
	}
	return nil
}

// A Batch is the records of one commit, as stored.
type Batch struct {
	First  Position
	Format int64
	Body   []byte
}

// An Entry is a record in a Batch. It is valid until the next one is visited.
type Entry struct {
	values
	Position Position
	batch    Position
	format   int64
	tag      []byte
}

// Tag returns the keyed tag that is stored with the record.
func (e *Entry) Tag() []byte { return e.tag }

// Each visits the records of b, without checking them against their chain.
func (b Batch) Each(visit func(*Entry) error) error {
	e := Entry{values: newValues(), Position: b.First, batch: b.First, format: b.Format}
	for body := b.Body; len(body) > 0; e.Position++ {
		rest, ok := e.next(body)
		if !ok {
			return &Tampered{Position: e.Position, Problem: "was edited, and cannot be read"}
		}
		if err := visit(&e); err != nil {
			return err
		}
		body = rest
	}
	return nil
}

// next makes e the record that body starts with.
func (e *Entry) next(body []byte) (rest []byte, ok bool) {
	if len(body) <= tagSize {
		return nil, false
	}
	e.tag, body = body[:tagSize], body[tagSize:]
	if e.format == 1 {
		return e.readFormat1(body)
	}
	changed, n := protowire.ConsumeBytes(body)
	if n < 0 || e.format != Format {
		return nil, false
	}
	return body[n:], e.read(changed)
}
