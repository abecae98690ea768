package audit

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math/bits"
)

// A Position names a record: its writer in the high 32 bits, and its number in
// that writer's chain, from 1, in the low ones.
type Position int64

// MaxSeq is the most records that one chain can hold.
const MaxSeq = 1<<32 - 1

// At returns the position of a writer's record.
func At(writer, seq int64) Position { return Position(writer<<32 + seq) }

// Writer returns the number of the chain.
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
	Call     string   // as it reads now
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

const tagSize = 8

// A Key makes the tags that are stored with records. Anyone who can write to
// the database can recompute plain hashes; without tags they could forge
// records that no checkpoint covers yet, and the next one would sign them.
type Key struct{ block cipher.Block }

// NewKey returns the Key for a secret.
func NewKey(secret [32]byte) Key {
	block, _ := aes.NewCipher(secret[:]) // only a wrong length fails
	return Key{block}
}

// Tag authenticates a checkpoint to those who hold k.
func (k Key) Tag(checkpoint string) []byte {
	h := sha256.Sum256([]byte(checkpoint))
	return k.tag(h[:], h[:])
}

func (k Key) tag(scratch, hash []byte) []byte {
	k.block.Encrypt(scratch, hash)
	return scratch[:tagSize]
}

// A Chain extends or follows one writer's records from its Link.
type Chain struct {
	Link
	Key Key
	buf []byte
}

// start returns the bytes that are hashed ahead of the next record.
func (c *Chain) start() []byte {
	c.Position++
	return binary.BigEndian.AppendUint64(append(c.buf[:0], c.Hash[:]...), uint64(c.Position))
}

func (c *Chain) finish(b []byte) { c.buf, c.Hash = b, sha256.Sum256(b) }

func (c *Chain) tag() []byte { return c.Key.tag(c.buf, c.Hash[:]) }

// Append adds encoded records to the chain, and appends them to body as one
// batch. Each is stored as its tag, a uvarint with a bit for each field that
// differs from the record before it, and those fields.
func (c *Chain) Append(body []byte, records [][]byte) []byte {
	var previous [numFields][]byte
	for _, record := range records {
		c.finish(append(c.start(), record...))
		body = append(body, c.tag()...)
		var changed uint64
		for i := range previous {
			var field []byte
			field, record, _ = CutField(record)
			if !bytes.Equal(field, previous[i]) {
				previous[i] = field
				changed |= 1 << i
			}
		}
		body = binary.AppendUvarint(body, changed)
		for ; changed != 0; changed &= changed - 1 {
			body = AppendField(body, previous[bits.TrailingZeros64(changed)])
		}
	}
	return body
}

// Follow checks that b is what was appended next, and visits its records with
// c at each one's Link.
func (c *Chain) Follow(b Batch, visit func(*Entry) error) error {
	if b.First > c.Position+1 {
		return &Tampered{Position: c.Position + 1, Problem: removed}
	}
	return b.Each(func(e *Entry) error {
		if e.Position != c.Position+1 {
			return &Tampered{e.Position, e.fields[fCall], inserted}
		}
		c.finish(e.appendTo(c.start()))
		if string(c.tag()) != e.tag {
			return &Tampered{e.Position, e.fields[fCall], altered}
		}
		return visit(e)
	})
}

// Reached checks that c has come to the end of s.
func (c *Chain) Reached(s Span) error {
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
	First Position
	Body  string
}

// An Entry is a record in a Batch. It is valid until the next one is visited.
type Entry struct {
	fields
	Position Position
	batch    Position
	tag      string
}

// Each visits the records of b, without checking them against their chain.
func (b Batch) Each(visit func(*Entry) error) error {
	e := Entry{Position: b.First, batch: b.First}
	for rest := b.Body; rest != ""; e.Position++ {
		var changed uint64
		ok := len(rest) > tagSize
		if ok {
			e.tag = rest[:tagSize]
			changed, rest, ok = cutUvarint(rest[tagSize:])
		}
		for ; ok && changed != 0 && changed < 1<<numFields; changed &= changed - 1 {
			e.fields[bits.TrailingZeros64(changed)], rest, ok = CutField(rest)
		}
		if !ok || changed != 0 {
			return &Tampered{Position: e.Position, Problem: "was edited, and cannot be read"}
		}
		if err := visit(&e); err != nil {
			return err
		}
	}
	return nil
}
