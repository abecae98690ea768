package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/sources"
)

// A line of an export is a record and its place in its chain. The first of a
// block also has the block's checkpoint; an empty block's line has that alone.
type line struct {
	*Record    `json:",inline"`
	Format     int64  `json:"format,omitzero"` // absent for format 1
	Writer     int64  `json:"writer,omitzero"`
	Seq        int64  `json:"seq,omitzero"`
	Hash       Hash   `json:"hash,omitzero"`
	Checkpoint string `json:"checkpoint,omitzero"`
	Part       string `json:"part,omitzero"` // alone on the first line, unless the export is of the whole log
}

// An Exporter writes a log as JSON Lines that VerifyExport can check.
type Exporter struct {
	w          *bufio.Writer
	enc        *jsontext.Encoder
	checkpoint string // waits for its first record
}

// NewExporter returns an Exporter that writes to w.
func NewExporter(w io.Writer) *Exporter {
	b := bufio.NewWriterSize(w, 64<<10)
	// Claims are hashed as they are spelled, so their escapes must not be rewritten.
	return &Exporter{w: b, enc: jsontext.NewEncoder(b, jsontext.PreserveRawStrings(true))}
}

// Part writes the first line of an export that is not of the whole log.
func (x *Exporter) Part(signed string) error { return x.write(line{Part: signed}) }

// Block starts the next block.
func (x *Exporter) Block(checkpoint string) error {
	err := x.Flush()
	x.checkpoint = checkpoint
	return err
}

// Record writes a record of the present block. taint is the set that it refers to, if it does.
func (x *Exporter) Record(e *Entry, taint sources.Set, at Link) error {
	l := line{Record: e.Record(), Writer: at.Position.Writer(), Seq: at.Position.Seq(), Hash: at.Hash}
	l.Taint = append(l.Taint, taint.List()...)
	if e.format != 1 {
		l.Format = e.format
	}
	return x.write(l)
}

func (x *Exporter) write(l line) error {
	l.Checkpoint, x.checkpoint = x.checkpoint, ""
	return json.MarshalEncode(x.enc, &l)
}

// Flush writes out all that is held back.
func (x *Exporter) Flush() error {
	if x.checkpoint != "" {
		if err := x.write(line{}); err != nil {
			return err
		}
	}
	return x.w.Flush()
}

// VerifyExport checks what an Exporter wrote. It needs no secret.
func VerifyExport(export io.Reader, v *Verifier) (Report, error) {
	lines := bufio.NewScanner(export)
	lines.Buffer(make([]byte, 64<<10), 64<<20)
	x := exportChecker{v: v}
	for n := 1; lines.Scan(); n++ {
		text := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
		if len(text) == 0 {
			continue
		}
		if err := x.check(text); err != nil {
			return v.report, fmt.Errorf("line %d: %w", n, err)
		}
	}
	if err := errors.Join(lines.Err(), x.endBlock()); err != nil {
		return v.report, err
	}
	if v.report.Checkpoints == 0 {
		return v.report, &Tampered{Problem: "the export is empty"}
	}
	return v.Finish()
}

type exportChecker struct {
	v     *Verifier
	spans []Span // what is left of the block
	chain HashChain
}

func (x *exportChecker) check(text []byte) error {
	var l line
	// An unknown member would not be hashed, yet would read as part of the record.
	if err := json.Unmarshal(text, &l, json.RejectUnknownMembers(true)); err != nil {
		return &Tampered{Problem: fmt.Sprintf("not a line of `hopguard audit export`: %v", err)}
	}
	if l.Part != "" {
		if l != (line{Part: l.Part}) {
			return &Tampered{Problem: "the line that says where the export starts has more on it"}
		}
		return x.v.startAt(l.Part)
	}
	if l.Checkpoint != "" {
		if err := x.endBlock(); err != nil {
			return err
		}
		c, err := x.v.Block(l.Checkpoint)
		if err != nil {
			return err
		}
		if err := x.begin(x.v.part.trim(c.Spans)); err != nil || l == (line{Checkpoint: l.Checkpoint}) {
			return err
		}
	}
	if l.Record == nil || len(x.spans) == 0 {
		return &Tampered{Problem: "no checkpoint covers this line: it was inserted, or the first record of its block was removed or moved"}
	}
	if l.TaintSet != "" {
		set := sources.Of(l.Taint...)
		if digest := set.Digest(); hex.EncodeToString(digest[:]) != l.TaintSet || !slices.Equal(set.List(), l.Taint) {
			return &Tampered{x.chain.Position + 1, l.Call, altered}
		}
		l.Taint = nil
	}
	v := newValues()
	v.read(l.appendFields(make([]byte, 0, len(text)), false))
	x.chain.finish(v.appendHashed(x.chain.start(), cmp.Or(l.Format, 1)))
	at := x.chain.Position
	switch {
	case l.Writer == at.Writer() && l.Seq > at.Seq():
		return &Tampered{Position: at, Problem: "was removed or moved"}
	case l.Format != Format && (l.Format != 0 || !v.fitsFormat1()):
		return &Tampered{at, l.Call, altered}
	// Times that are 584 years apart have the same Unix nanoseconds, so the hash alone cannot tell them apart.
	case l.Writer != at.Writer(), l.Seq != at.Seq(), l.Hash != x.chain.Hash, !l.Time.Equal(time.Unix(0, l.Time.UnixNano())):
		return &Tampered{at, l.Call, altered}
	}
	if err := x.v.Record(x.chain.Link, true); err != nil || at.Seq() < x.spans[0].Last {
		return err
	}
	if err := x.chain.Reached(x.spans[0]); err != nil {
		return err
	}
	return x.begin(x.spans[1:])
}

func (x *exportChecker) begin(spans []Span) error {
	x.spans = spans
	if len(spans) == 0 {
		return nil
	}
	x.chain.Link = spans[0].From()
	return x.v.Resume(x.chain.Link)
}

func (x *exportChecker) endBlock() error {
	if len(x.spans) == 0 {
		return nil
	}
	return x.chain.Reached(x.spans[0])
}
