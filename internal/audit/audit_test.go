package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/hopguard/hopguard/tokens"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKeys() *tokens.Keyring { return must(tokens.NewKeyring(must(tokens.NewSecrets()))) }

// export writes blocks of records as a store would, and returns the lines.
func export(keys Signer, blocks ...[]Record) []string {
	var out bytes.Buffer
	x := NewExporter(&out)
	writer := HashChain{Link: Link{Position: At(1, 0)}, Key: NewKey([32]byte{1})}
	c := &Checkpoint{Block: 1}
	for _, records := range blocks {
		reader := HashChain{Link: writer.Link, Key: writer.Key}
		var encoded [][]byte
		for _, r := range records {
			encoded = append(encoded, r.Encode(nil))
		}
		b := writer.Append(encoded)
		if len(records) > 0 {
			c.Cover(reader.Link, writer.Link)
		}
		signed := must(c.Sign(keys, time.Now()))
		must(0, errors.Join(x.Block(signed), reader.Follow(b, func(e *Entry) error { return x.Record(e, "", reader.Link) })))
		c = c.Next(signed)
	}
	must(0, x.Flush())
	return strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
}

func verifyLines(keys *tokens.Keyring, lines []string, kept string) (Report, error) {
	v := must(NewVerifier(keys.JWKS()))
	if kept != "" {
		if err := v.Keep(strings.NewReader(kept)); err != nil {
			return Report{}, err
		}
	}
	return VerifyExport(strings.NewReader(strings.Join(lines, "\n")), v)
}

func numbered(from, to int) (records []Record) {
	for i := from; i <= to; i++ {
		records = append(records, Record{Call: fmt.Sprint("call", i), Subject: "alice", Time: time.Unix(int64(i), 0)})
	}
	return records
}

func TestAnyRecordExportsAndVerifies(t *testing.T) {
	keys := newKeys()
	text := rapid.OneOf(rapid.Just(""), rapid.Just("same"), rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	record := rapid.Custom(func(t *rapid.T) (r Record) {
		for _, member := range reflect.ValueOf(&r).Elem().Fields() {
			switch p := member.Addr().Interface().(type) {
			case *string:
				*p = text.Draw(t, "text")
			case *[]string:
				*p = rapid.SliceOfN(text, 0, 2).Draw(t, "list")
			}
		}
		r.TaintSet = "" // only a store sets it
		r.Status, r.DurationMS, r.Unnarrowed = rapid.Int().Draw(t, "status"), rapid.Float64Range(0, 1e9).Draw(t, "duration"), rapid.Bool().Draw(t, "unnarrowed")
		r.Claims = []byte(rapid.OneOf(text, rapid.SampledFrom([]string{"null", `{ "b": 1e2, "a": "\u0041\/<" }`})).Draw(t, "claims"))
		return r
	})
	rapid.Check(t, func(t *rapid.T) {
		records := rapid.SliceOfN(record, 1, 4).Draw(t, "records")
		if report, err := verifyLines(keys, export(keys, records, nil, records), ""); err != nil || report.Records != int64(2*len(records)) {
			t.Fatalf("verified %+v, %v", report, err)
		}
	})
}

// format1Export returns an export by the first release, which has only one record.
func format1Export() (lines []string, jwks []byte) {
	return strings.Split(strings.TrimSpace(string(must(os.ReadFile("../store/testdata/format1/export.jsonl")))), "\n"), must(os.ReadFile("../store/testdata/format1/jwks.json"))
}

// In format 1 too, where the newer fields are not hashed and so must be refused.
func TestNoFieldCanBeEditedUnseen(t *testing.T) {
	keys := newKeys()
	old, oldKeys := format1Export()
	for jwks, text := range map[string]string{string(keys.JWKS()): export(keys, numbered(1, 1))[0], string(oldKeys): old[0]} {
		verify := func(edit func(*line)) error {
			var l line
			must(0, json.Unmarshal([]byte(text), &l))
			edit(&l)
			_, err := VerifyExport(bytes.NewReader(must(json.Marshal(l, jsontext.PreserveRawStrings(true)))), must(NewVerifier([]byte(jwks))))
			return err
		}
		must(0, verify(func(l *line) { l.Kind = KindCall }))
		edits := map[string]func(*line){"format": func(l *line) { l.Format = Format - l.Format }, "unknown format": func(l *line) { l.Format = 3 }}
		for field := range reflect.TypeFor[Record]().Fields() {
			edits[field.Name] = func(l *line) { alter(reflect.ValueOf(l.Record).Elem().FieldByName(field.Name)) }
		}
		delete(edits, "Sources") // it is never exported
		for name, edit := range edits {
			if at := new(Tampered); !errors.As(verify(edit), &at) || at.Position != At(1, 1) {
				t.Errorf("%s was edited in %s: error = %v", name, text, verify(edit))
			}
		}
	}
}

func alter(v reflect.Value) {
	switch old := v.Interface().(type) {
	case string:
		v.SetString(old + "x")
	case []string:
		v.Set(reflect.ValueOf([]string{""}))
	case time.Time:
		v.Set(reflect.ValueOf(old.Add(1)))
	case int, int64:
		v.SetInt(1)
	case float64:
		v.SetFloat(1)
	case bool:
		v.SetBool(!old)
	default:
		v.SetBytes([]byte("{}"))
	}
}

// Stored logs depend on these numbers and bytes, which docs/audit.md publishes.
func TestEncodingIsAsPublished(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/audit.md")))
	for i, f := range fieldsByNumber {
		if int(f.number) != i+1 || !strings.Contains(manual, fmt.Sprintf("%d `%s`", f.number, f.name)) {
			t.Errorf("field %d, %s, is out of sequence or not in the manual", f.number, f.name)
		}
	}
	r := Record{Call: "c", Time: time.Unix(0, 5), Taint: []string{"a", "bc"}, Status: 200, Unnarrowed: true, Tool: "t"}
	chain := HashChain{Link: Link{Position: At(7, 0)}}
	chain.Append([][]byte{r.Encode(nil)})
	hashed := strings.Repeat("\x00", 32) + "\x00\x00\x00\x07\x00\x00\x00\x01" + "\x82\x00" + "\x0a\x01c" + "\xca\x01\x05\x01a\x02bc" +
		"\xf2\x01\x08\x00\x00\x00\x00\x00\x00\x00\x05" + "\xfa\x01\x08\x00\x00\x00\x00\x00\x00\x00\xc8" +
		"\x92\x02\x01\x01" + "\x9a\x02\x04call" + "\xaa\x02\x01t"
	if chain.Hash != sha256.Sum256([]byte(hashed)) {
		t.Errorf("the record was encoded as %q", r.Encode(nil))
	}
}

// A caller chooses the name of an extension's method, and of a tool.
func TestKindDoesNotComeFromTheOperation(t *testing.T) {
	b := new(HashChain).Append([][]byte{(&Record{Kind: KindCall, Operation: "Approve", Decision: Allow}).Encode(nil)})
	must(0, b.Each(func(e *Entry) error {
		if !e.Record().IsCall() || !e.Pending() {
			t.Errorf("a call was taken for an operator's action: %+v", e.Record())
		}
		return nil
	}))
}

func TestVerifyExport(t *testing.T) {
	keys := newKeys()
	good := export(keys, numbered(1, 3), numbered(4, 6), numbered(7, 9))
	checkpoint := regexp.MustCompile(`"checkpoint":"[^"]*"`)
	pick := func(numbers ...int) (lines []string) {
		for _, n := range numbers {
			lines = append(lines, good[n-1])
		}
		return lines
	}
	replace := func(n int, old, with string) []string {
		lines := slices.Clone(good)
		lines[n-1] = strings.Replace(lines[n-1], old, with, 1)
		return lines
	}
	forged := numbered(1, 3)
	forged[1].Subject = "mallory"
	rehashed := export(keys, forged)
	rehashed[0] = good[0]
	token := must(keys.Sign("at+jwt", []byte(`{"block":1}`)))

	for _, c := range []struct {
		name       string
		lines      []string
		kept, want string
	}{
		{"intact", good, "level=INFO checkpoint=" + checkpoint.FindString(good[6]), ""},
		{"BOM, CRLF and a blank line", []string{"\uFEFF" + strings.Join(good, "\r\n"), "", ""}, "", ""},
		{"edited", replace(5, "alice", "bob"), "", `line 5: record 5 of writer 1 (call "call5")`},
		{"member added", replace(5, "{", `{"approved":true,`), "", "line 5: not a line"},
		{"member repeated", replace(5, "{", `{"subject":"bob",`), "", "line 5: not a line"},
		{"time wrapped round", replace(5, "1970-01-01T00:00:05Z", "2554-07-21T23:34:38.709551616Z"), "", "line 5: record 5"},
		{"removed", pick(1, 2, 3, 4, 6, 7, 8, 9), "", "record 5 of writer 1 was removed"},
		{"removed from a block's end", pick(1, 2, 4, 5, 6), "", "record 3 of writer 1 was removed"},
		{"removed from a block's start", pick(1, 2, 3, 5, 6), "", "line 4: no checkpoint covers"},
		{"repeated", pick(1, 2, 2, 3), "", "line 3: record 3 of writer 1"},
		{"reordered", pick(1, 3, 2), "", "record 2 of writer 1 was removed or moved"},
		{"first block removed", pick(4, 5, 6), "", "record 1 of writer 1 was removed"},
		{"middle block removed", pick(1, 2, 3, 7, 8, 9), "", "record 4 of writer 1 was removed"},
		{"cut inside a block", good[:8], "", "record 9 of writer 1 was removed"},
		{"cut at a block", good[:6], good[6], "record 7 of writer 1 was cut off"},
		{"hashes recomputed", rehashed, "", "up to record 3, is not what was signed"},
		{"signed by another key", export(newKeys(), forged), "", "not signed by these keys"},
		{"rewritten by the key's holder", export(keys, forged), good[0], "differs from what a kept checkpoint signed"},
		{"a token for a checkpoint", []string{`{"checkpoint":"` + token + `"}`}, "", "not of type"},
		{"nothing kept", good, "a log with only " + token, "holds no checkpoint"},
		{"empty", nil, "", "empty"},
	} {
		report, err := verifyLines(keys, c.lines, c.kept)
		if c.want == "" && (err != nil || report.Records != 9) || c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: verified %+v, error = %v, want %q", c.name, report, err, c.want)
		}
	}
}

func TestCSVCellsAreInert(t *testing.T) {
	for subject, want := range map[string]string{
		"alice@example.com": "alice@example.com", `José, "Pepe"`: `José, "Pepe"`, "a;b": "a;b",
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", " =1": "' =1",
		"x;=1": "x;'=1", "\t=1": `\t=1`, "x\n=1": `x\n=1`,
	} {
		var out bytes.Buffer
		must(0, WriteCSV(&out, func(yield func(*Record, error) bool) { yield(&Record{Subject: subject}, nil) }))
		if rows := must(csv.NewReader(&out).ReadAll()); rows[0][4] != "subject" || rows[1][4] != want {
			t.Errorf("%q became %q, want %q", subject, rows[1][4], want)
		}
	}
}

func TestDraw(t *testing.T) {
	call := func(id, parent, caller, agent, held, granted string) *Record {
		return &Record{
			Call: id, Parent: parent, Time: time.Unix(0, 0).UTC(), Subject: "alice", Caller: caller, Agent: agent, Operation: "SendMessage",
			Decision: Allow, Status: 200, State: "completed", ScopesHeld: strings.Fields(held), ScopesGranted: strings.Fields(granted),
		}
	}
	records := []*Record{
		call("1", "", "", "travel", "mail pay search", "pay search"), call("2", "1", "travel", "hotels", "pay search", "search"),
		call("3", "2", "hotels", "payments", "search", ""), call("4", "1", "travel", "payments", "pay search", "pay"), call("5", "5", "", "loop", "", ""),
	}
	records[1].Task, records[1].Gained = "t\x1b[2J\n1", []string{"hotels"}
	records[2].Decision, records[2].Reason = Deny, "insufficient_scope"
	records[3].Status, records[3].State = 0, ""
	var out strings.Builder
	must(0, Draw(&out, Tree(records)))
	const want = `alice → travel  SendMessage  allow  completed
│  call      1 1970-01-01T00:00:00.000Z
│  granted   pay search
│  shed      mail
├─ travel (for alice) → hotels  SendMessage  allow  completed
│  │  call      2 1970-01-01T00:00:00.000Z
│  │  task      t\u001b[2J\n1
│  │  granted   search
│  │  shed      pay
│  │  gained    hotels
│  └─ hotels (for alice) → payments  SendMessage  deny  insufficient_scope
│        call      3 1970-01-01T00:00:00.000Z
│        had       search
└─ travel (for alice) → payments  SendMessage  allow  (no outcome)
      call      4 1970-01-01T00:00:00.000Z
      granted   pay
      shed      search
alice → loop  SendMessage  allow  completed
   call      5 1970-01-01T00:00:00.000Z
`
	if out.String() != want {
		t.Errorf("got:\n%s", &out)
	}
}

func TestNewID(t *testing.T) {
	now := time.Now()
	a, b, later := NewID(now), NewID(now), NewID(now.Add(time.Millisecond))
	if !regexp.MustCompile(`^[0-9a-f]{24}$`).MatchString(a) || a == b || max(a, b) >= later {
		t.Errorf("ids %s and %s, then %s", a, b, later)
	}
}

// Whoever can write to the database chooses these bytes.
func FuzzStoredBytes(f *testing.F) {
	b := new(HashChain).Append([][]byte{(&Record{Subject: "alice", Decision: Allow}).Encode(nil)})
	var x Indexer
	must(0, b.Each(func(e *Entry) error { x.Add(e); return nil }))
	index := x.Block().Index
	f.Add(b.Format, b.Body, index)
	f.Add(int64(1), b.Body, index)
	f.Fuzz(func(t *testing.T, format int64, body, index []byte) {
		log := Log{
			Blocks:  []Block{{Newest: 1 << 62, Index: append([]byte{}, index...)}},
			Batches: func(first []Position, visit func(Batch) error) error { return visit(Batch{first[0], format, body}) },
		}
		for r, err := range log.Calls(Filter{Subject: "alice"}) {
			if err == nil && r.Subject != "alice" {
				t.Errorf("the index passed off %+v as alice's", r)
			}
		}
		if _, err := log.Edges(Filter{}); err != nil && !errors.Is(err, errIndex) {
			t.Error(err)
		}
	})
}

func TestOnlyAForwardedCallShedsScopes(t *testing.T) {
	poll := Record{Decision: Allow, ScopesHeld: []string{"pay"}}
	if shed := poll.Shed(); shed != nil {
		t.Errorf("a poll of a held task shed %q", shed)
	}
	if poll.Credential = "minted"; len(poll.Shed()) != 1 {
		t.Errorf("a forwarded call shed %q", poll.Shed())
	}
}
