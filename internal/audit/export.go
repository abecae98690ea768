package audit

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/termtext"
)

// A line of an export is a record and its place in its chain. The first of a
// block also has the block's checkpoint; an empty block's line has that alone.
type line struct {
	*Record    `json:",inline"`
	Writer     int64  `json:"writer,omitzero"`
	Seq        int64  `json:"seq,omitzero"`
	Hash       Hash   `json:"hash,omitzero"`
	Checkpoint string `json:"checkpoint,omitzero"`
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
	// Claims are hashed as they are spelled.
	return &Exporter{w: b, enc: jsontext.NewEncoder(b, jsontext.PreserveRawStrings(true))}
}

// Block starts the next block.
func (x *Exporter) Block(checkpoint string) error {
	err := x.Flush()
	x.checkpoint = checkpoint
	return err
}

// Record writes a record of the present block.
func (x *Exporter) Record(r *Record, at Link) error {
	l := line{r, at.Position.Writer(), at.Position.Seq(), at.Hash, x.checkpoint}
	x.checkpoint = ""
	return json.MarshalEncode(x.enc, &l)
}

// Flush writes out all that is held back.
func (x *Exporter) Flush() error {
	if x.checkpoint != "" {
		if err := x.Record(nil, Link{}); err != nil {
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
	chain Chain
}

func (x *exportChecker) check(text []byte) error {
	var l line
	// An unknown member would not be hashed, yet would read as part of the record.
	if err := json.Unmarshal(text, &l, json.RejectUnknownMembers(true)); err != nil {
		return &Tampered{Problem: fmt.Sprintf("not a line of `hopguard audit export`: %v", err)}
	}
	if l.Checkpoint != "" {
		if err := x.endBlock(); err != nil {
			return err
		}
		c, err := x.v.Block(l.Checkpoint)
		if err != nil {
			return err
		}
		if err := x.begin(c.Spans); err != nil || l == (line{Checkpoint: l.Checkpoint}) {
			return err
		}
	}
	if l.Record == nil || len(x.spans) == 0 {
		return &Tampered{Problem: "no checkpoint covers this line: it was inserted, or the first record of its block was removed or moved"}
	}
	x.chain.finish(l.encode(x.chain.start(), func(s string) string { return s }))
	at := x.chain.Position
	switch {
	case l.Writer == at.Writer() && l.Seq > at.Seq():
		return &Tampered{Position: at, Problem: "was removed or moved"}
	// Times that are 584 years apart are encoded alike.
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
	if x.spans = spans; len(spans) == 0 {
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

var csvColumns = strings.Fields(`call chain parent time subject issuer caller agent operation decision reason
	scopes_held scopes_granted task context state status duration_ms taint findings policy card trace
	binding credential detail approval decided_by path gained derived claims scopes_offered unnarrowed`)

// WriteCSV writes a header and one row for each call. Lists are joined by spaces.
func WriteCSV(w io.Writer, calls iter.Seq2[*Record, error]) error {
	out := csv.NewWriter(bufio.NewWriterSize(w, 64<<10)) // which it adopts, and flushes
	if err := out.Write(csvColumns); err != nil {
		return err
	}
	join := func(list []string) string { return strings.Join(list, " ") }
	var row []string
	for r, err := range calls {
		if err != nil {
			return err
		}
		row = append(row[:0],
			r.Call, r.Chain, r.Parent, r.Time.Format(time.RFC3339Nano), r.Subject, r.Issuer, r.Caller, r.Agent, r.Operation, r.Decision, r.Reason,
			join(r.ScopesHeld), join(r.ScopesGranted), r.Task, r.Context, r.State, strconv.Itoa(r.Status), strconv.FormatFloat(r.DurationMS, 'f', -1, 64),
			join(r.Taint), join(r.Findings), r.Policy, r.Card, r.Trace,
			r.Binding, r.Credential, r.Detail, r.Approval, r.DecidedBy, join(r.Path), join(r.Gained), join(r.Derived),
			string(r.Claims), join(r.ScopesOffered), strconv.FormatBool(r.Unnarrowed))
		for i := range row {
			row[i] = inert(row[i])
		}
		if err := out.Write(row); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

// inert keeps a spreadsheet from running a cell that a caller or an agent
// chose as a formula. Where the list separator is ";", a cell starts there too.
func inert(cell string) string {
	if plain(cell) {
		return cell
	}
	var b strings.Builder
	for piece := range strings.SplitAfterSeq(termtext.Safe(cell), ";") {
		if s := strings.TrimLeft(piece, ` "`); s != "" && strings.IndexByte("=+-@", s[0]) >= 0 {
			b.WriteByte('\'')
		}
		b.WriteString(piece)
	}
	return b.String()
}

// plain passes most cells without a copy: printable ASCII with no ";" that
// starts with a digit or a letter.
func plain(cell string) bool {
	for i := range len(cell) {
		if c := cell[i]; c < ' ' || c > '~' || c == ';' {
			return false
		}
	}
	return cell == "" || cell[0] >= 'A' || cell[0] >= '0' && cell[0] <= '9'
}
