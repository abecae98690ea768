package audit

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/lestrrat-go/jwx/v3/jws"
)

// A Report says what a verification covered.
type Report struct {
	Records     int64 `json:"records"`
	Unsigned    int64 `json:"unsigned"` // of those, the ones that no checkpoint covers yet
	Writers     int   `json:"writers"`
	Checkpoints int64 `json:"checkpoints"`
	Kept        int   `json:"kept"` // checkpoints from elsewhere that it was compared with
	Pruned      bool  `json:"pruned"`
	// Withdrawn is set if the last checkpoint was signed by a withdrawn key. Each
	// checkpoint vouches for those before it, so only the last one matters.
	Withdrawn bool `json:"withdrawn_key"`
	// Since is set if the export is a part of the log. It has every call that began then or later.
	Since time.Time `json:"since,omitzero"`
}

// A Verifier checks that checkpoints and chains, met in order, make one whole
// log. The store and VerifyExport feed it. Its errors are *Tampered.
type Verifier struct {
	keys   trustedKeys
	report Report

	part          Part // zero for the whole log
	partWithdrawn bool

	first    int64 // the first block met
	last     Checkpoint
	lastHash Hash
	chains   map[int64]*Span // how much of each writer's chain has been checked

	kept     map[Position]keptLink
	keptLast int64
}

type keptLink struct {
	hash  Hash
	block int64
}

// NewVerifier returns a Verifier that trusts the keys of a JWK Set.
func NewVerifier(jwks []byte) (*Verifier, error) {
	keys, err := parseKeys(jwks)
	if err != nil {
		return nil, fmt.Errorf("not a JWK Set: %w", err)
	}
	return &Verifier{keys: keys, chains: map[int64]*Span{}, kept: map[Position]keptLink{}}, nil
}

var compactJWS = regexp.MustCompile(`eyJ[\w-]+\.[\w-]+\.[\w-]+`)

// Keep finds the checkpoints in any text, such as the process log. The log
// must then hold all that they cover, which shows if its newest records were deleted.
func (v *Verifier) Keep(text io.Reader) error {
	for lines := bufio.NewReader(text); ; {
		line, readErr := lines.ReadString('\n')
		for _, signed := range compactJWS.FindAllString(line, -1) {
			if _, err := ReadCheckpoint(signed); err != nil {
				continue
			}
			c, err := v.open(signed)
			if err != nil {
				return err
			}
			v.report.Kept++
			v.keptLast = max(v.keptLast, c.Block)
			for _, s := range c.Spans {
				if other, ok := v.kept[s.To().Position]; ok && other.hash != s.End {
					return &Tampered{Position: s.To().Position, Problem: "was signed twice, with different contents"}
				}
				v.kept[s.To().Position] = keptLink{s.End, c.Block}
			}
		}
		switch {
		case readErr == nil:
		case !errors.Is(readErr, io.EOF):
			return readErr
		case v.report.Kept == 0:
			return errors.New("it holds no checkpoint")
		default:
			return nil
		}
	}
}

func (v *Verifier) open(signed string) (*Checkpoint, error) {
	c, err := ReadCheckpoint(signed)
	if err == nil {
		err = v.checkSignature(signed)
	}
	if err != nil {
		return nil, &Tampered{Problem: fmt.Sprintf("a checkpoint was edited, or is not signed by these keys: %v", err)}
	}
	return c, nil
}

// startAt takes the log to start where a signed Part says.
func (v *Verifier) startAt(signed string) error {
	part, err := readSigned[Part](signed, PartType)
	if err == nil {
		err = v.checkSignature(signed)
	}
	if err != nil || v.first != 0 || v.part.Block != 0 {
		return &Tampered{Problem: "the line that says where the export starts was edited or moved, or is not signed by these keys"}
	}
	v.part, v.partWithdrawn, v.report.Since = *part, v.keys.signedByWithdrawn(signed), part.Since
	maps.DeleteFunc(v.kept, func(at Position, kept keptLink) bool { return kept.block < part.Block || part.LeavesOut(at) })
	return nil
}

func (v *Verifier) checkSignature(signed string) error {
	_, err := jws.Verify([]byte(signed), jws.WithKeySet(v.keys.all, jws.WithInferAlgorithmFromKey(true)))
	return err
}

// Block checks the next checkpoint. Its spans are to be followed in order.
func (v *Verifier) Block(signed string) (*Checkpoint, error) {
	c, err := v.open(signed)
	if err != nil {
		return nil, err
	}
	switch {
	case v.first == 0:
		v.first = c.Block
	case c.Block > v.last.Block+1:
		return nil, v.missingBlock(v.last.Block+1, c)
	case c.Block != v.last.Block+1 || c.Previous != v.lastHash:
		return nil, &Tampered{Problem: fmt.Sprintf("checkpoint %d does not follow the one before it: one of them was replaced or moved", c.Block)}
	}
	v.last, v.lastHash = *c, sha256.Sum256([]byte(signed))
	v.report.Checkpoints++
	v.report.Withdrawn = v.partWithdrawn || v.keys.signedByWithdrawn(signed)
	return c, nil
}

func (v *Verifier) missingBlock(n int64, next *Checkpoint) error {
	for _, s := range next.Spans {
		if met := v.chains[s.Writer]; met != nil && met.Last < s.After {
			return &Tampered{Position: met.To().Position + 1, Problem: fmt.Sprintf("was removed with its checkpoint, number %d", n)}
		}
	}
	return &Tampered{Problem: fmt.Sprintf("checkpoint %d was removed with the records that it covered", n)}
}

// Resume checks that a chain goes on from where it was left.
func (v *Verifier) Resume(from Link) error {
	writer, seq := from.Position.Writer(), from.Position.Seq()
	met := v.chains[writer]
	if met == nil {
		v.chains[writer] = &Span{writer, seq, seq, from.Hash, from.Hash}
	} else if met.To() != from {
		return &Tampered{Position: met.To().Position + 1, Problem: "was removed, or the note of where its chain goes on was edited"}
	}
	return nil
}

// Record counts a record, after Resume for its chain.
func (v *Verifier) Record(at Link, signed bool) error {
	met := v.chains[at.Position.Writer()]
	met.Last, met.End = at.Position.Seq(), at.Hash
	v.report.Records++
	if !signed {
		v.report.Unsigned++
	}
	if kept, ok := v.kept[at.Position]; ok {
		if kept.hash != at.Hash {
			return &Tampered{Position: at.Position, Problem: "or one before it differs from what a kept checkpoint signed"}
		}
		delete(v.kept, at.Position)
	}
	return nil
}

// Followed returns how much of each writer's hash chain has been checked, in order of position.
func (v *Verifier) Followed() []Span {
	var spans []Span
	for _, writer := range slices.Sorted(maps.Keys(v.chains)) {
		spans = append(spans, *v.chains[writer])
	}
	return spans
}

// Finish checks that nothing is missing from either end.
func (v *Verifier) Finish() (Report, error) {
	v.report.Writers, v.report.Pruned = len(v.chains), v.last.PrunedBlock > 0
	for _, s := range v.Followed() {
		if s.After > 0 && v.part.Block == 0 && s.Writer > v.last.PrunedWriter {
			return v.report, &Tampered{Position: At(s.Writer, 1), Problem: removed}
		}
	}
	if first := cmp.Or(v.part.Block, v.last.PrunedBlock+1); v.first > first {
		return v.report, v.missingBlock(first, &Checkpoint{})
	}
	for _, p := range slices.Sorted(maps.Keys(v.kept)) {
		if v.kept[p].block > v.last.PrunedBlock {
			cut := At(p.Writer(), 1)
			if met := v.chains[p.Writer()]; met != nil {
				cut = min(p, met.To().Position+1)
			}
			return v.report, &Tampered{Position: cut, Problem: fmt.Sprintf("was cut off: a kept checkpoint covers up to record %d. An export that is older than the checkpoint also ends early", p.Seq())}
		}
	}
	if v.keptLast > v.last.Block {
		return v.report, v.missingBlock(v.last.Block+1, &Checkpoint{})
	}
	return v.report, nil
}
