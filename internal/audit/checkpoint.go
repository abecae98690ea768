package audit

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

// CheckpointType is the "typ" of a signed checkpoint.
const CheckpointType = "hopguard-checkpoint+jwt"

// A Checkpoint is the signed description of a block: stretches of one or more
// chains. Blocks are numbered without gaps and each names the one before, so
// that a whole chain cannot vanish either. The newest is signed anew as it grows.
type Checkpoint struct {
	Block    int64     `json:"block"`
	Previous Hash      `json:"previous"` // of the checkpoint before, in its compact form
	Time     time.Time `json:"time"`
	Spans    []Span    `json:"spans"`

	// What retention has pruned: blocks up to this one, with records of
	// writers up to this one. Whatever else is missing was removed.
	PrunedBlock  int64 `json:"pruned_block"`
	PrunedWriter int64 `json:"pruned_writer"`
}

// A Span is a writer's records from After+1 to Last, and its chain's hash at
// either end.
type Span struct {
	Writer int64 `json:"writer"`
	After  int64 `json:"after"`
	Last   int64 `json:"last"`
	Start  Hash  `json:"start"`
	End    Hash  `json:"end"`
}

// From returns the link before the span's first record.
func (s Span) From() Link { return Link{At(s.Writer, s.After), s.Start} }

// To returns the link of the span's last record.
func (s Span) To() Link { return Link{At(s.Writer, s.Last), s.End} }

// Next returns an empty checkpoint to follow c, whose signed form is given.
func (c *Checkpoint) Next(signed string) *Checkpoint {
	return &Checkpoint{Block: c.Block + 1, Previous: sha256.Sum256([]byte(signed)), PrunedBlock: c.PrunedBlock, PrunedWriter: c.PrunedWriter}
}

// Cover adds the records between two links of a chain.
func (c *Checkpoint) Cover(from, to Link) {
	for i, s := range c.Spans {
		if s.To() == from {
			c.Spans[i].Last, c.Spans[i].End = to.Position.Seq(), to.Hash
			return
		}
	}
	c.Spans = append(c.Spans, Span{from.Position.Writer(), from.Position.Seq(), to.Position.Seq(), from.Hash, to.Hash})
}

// Sign dates c and returns it as a compact JWS.
func (c *Checkpoint) Sign(s Signer, now time.Time) (string, error) {
	c.Time = now.UTC()
	payload, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	return s.Sign(CheckpointType, payload)
}

// ReadCheckpoint decodes a signed checkpoint without checking its signature.
func ReadCheckpoint(signed string) (*Checkpoint, error) {
	return readSigned[Checkpoint](signed, CheckpointType)
}

func readSigned[T Checkpoint | Part](signed, typ string) (*T, error) {
	segments := strings.Split(signed, ".")
	if len(segments) != 3 {
		return nil, errors.New("not a compact JWS")
	}
	var header struct {
		Type string `json:"typ"`
	}
	// The same key signs tokens, whose claims a caller can steer.
	if err := decodeSegment(segments[0], &header); err != nil || header.Type != typ {
		return nil, fmt.Errorf("not of type %s", typ)
	}
	payload := new(T)
	return payload, decodeSegment(segments[1], payload)
}

func decodeSegment[T any](segment string, v *T) error {
	b, err := base64.RawURLEncoding.DecodeString(segment)
	if err != nil {
		return err
	}
	return json.Unmarshal(b, v)
}
