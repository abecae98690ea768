package store

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/tokens"
)

func list(t fataler, s *Store, f audit.Filter) (records []*audit.Record) {
	t.Helper()
	for r, err := range s.Calls(ctx, f) {
		check(t, err)
		records = append(records, r)
	}
	return records
}

func verifier(kept string) (*audit.Verifier, error) {
	v := must(audit.NewVerifier(testKeys().JWKS()))
	if kept == "" {
		return v, nil
	}
	return v, v.Keep(strings.NewReader(kept))
}

func verify(s *Store, kept string) (audit.Report, error) { return s.Verify(ctx, must(verifier(kept))) }

func verifyExport(s *Store) (audit.Report, error) {
	var b bytes.Buffer
	if err := s.Export(ctx, &b); err != nil {
		return audit.Report{}, err
	}
	return audit.VerifyExport(&b, must(verifier("")))
}

// openLog opens a store that signs only when told to, in small blocks.
func openLog(t testing.TB, o Options, blockSize int) *Store {
	o.Serving = false
	s := open(t, o)
	s.blockSize = blockSize
	s.SetSigner(testKeys())
	return s
}

// fullRecord has every field set, each to a value of its own.
func fullRecord() *audit.Record {
	r := &audit.Record{Time: time.Now().UTC(), Status: 200, DurationMS: 1.25, Claims: jsontext.Value(`{"n":12345678901234567890,"s":"\u00e9<"}`), Unnarrowed: true}
	for field, value := range reflect.ValueOf(r).Elem().Fields() {
		switch value.Interface().(type) {
		case string:
			value.SetString("the " + field.Name)
		case []string:
			value.Set(reflect.ValueOf([]string{"one " + field.Name, "", "é"}))
		}
	}
	r.TaintSet = ""
	return r
}

func TestRecordKeepsEveryField(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s, want := openLog(t, o, 100), fullRecord()
		check(t, s.Commit(ctx, Change{Record: want}))
		check(t, s.Commit(ctx, Change{Record: &audit.Record{Subject: "\x00\xff", Detail: strings.Repeat("é", 9000), Taint: []string{"\xc3"}, Claims: jsontext.Value("{ \"a\":\n1, \"a\":\xff")}}))
		check(t, s.Commit(ctx, Change{Record: &audit.Record{Claims: jsontext.Value("{ \"a\":\n1.0 }")}}))
		got := list(t, s, audit.Filter{})
		if !reflect.DeepEqual(got[0], want) {
			t.Errorf("got  %+v\nwant %+v", got[0], want)
		}
		if r := got[1]; len(r.Call) != 24 || r.Subject != "\x00\uFFFD" || len(r.Detail) > 4100 {
			t.Errorf("an ill-formed record was kept as %+v", r)
		}
		if report := must(verifyExport(s)); report.Records != 3 {
			t.Errorf("verified %+v", report)
		}
	})
}

// writeLog commits records named by their number, one to a row.
func writeLog(t fataler, s *Store, from, to int) {
	for i := from; i <= to; i++ {
		check(t, s.Commit(ctx, Change{Record: &audit.Record{Call: fmt.Sprintf("call%02d", i), Subject: "alice", Status: 200}}))
	}
}

func at(writer, seq int64) int64 { return int64(audit.At(writer, seq)) }

func body(t fataler, s *Store, seq int64) (b []byte) {
	check(t, query(ctx, s.db.reader, into(&b), `SELECT body FROM audit_batches WHERE first = $1`, at(1, seq)))
	return b
}

func TestVerifyNamesTampering(t *testing.T) {
	sql := func(text string, args ...any) func(*testing.T, *Store) {
		return func(t *testing.T, s *Store) { exec(t, s, text, args...) }
	}
	setBody := func(t *testing.T, s *Store, seq int64, b []byte) {
		exec(t, s, `UPDATE audit_batches SET body = $1 WHERE first = $2`, b, at(1, seq))
	}
	edit := func(seq int64) func(*testing.T, *Store) {
		return func(t *testing.T, s *Store) {
			setBody(t, s, seq, bytes.Replace(body(t, s, seq), []byte("alice"), []byte("mally"), 1))
		}
	}
	dropBlock := func(n, from, to int64) func(*testing.T, *Store) {
		return func(t *testing.T, s *Store) {
			exec(t, s, `DELETE FROM audit_blocks WHERE number = $1`, n)
			exec(t, s, `DELETE FROM audit_batches WHERE first BETWEEN $1 AND $2`, at(1, from), at(1, to))
		}
	}
	// Writer 1 has blocks of 1-4, 5-8 and 9-10, and 11-13 unsigned. Writer 2's one record is in block 3.
	cases := []struct {
		name   string
		tamper func(*testing.T, *Store)
		want   string
	}{
		{"edited", edit(6), `record 6 of writer 1 (call "call06") is not what was written`},
		{"edited in the open block", edit(9), "record 9 of writer 1"},
		{"edited before it was signed", edit(12), "record 12 of writer 1"},
		{"cut short", func(t *testing.T, s *Store) { setBody(t, s, 2, body(t, s, 2)[:20]) }, "record 2 of writer 1 was edited"},
		{"emptied", func(t *testing.T, s *Store) { setBody(t, s, 2, []byte{}) }, "record 2 of writer 1 was removed"},
		{"format changed", sql(`UPDATE audit_batches SET format = 1 WHERE first = $1`, at(1, 6)), "record 6 of writer 1"},
		{"removed", sql(`DELETE FROM audit_batches WHERE first = $1`, at(1, 6)), "record 6 of writer 1 was removed"},
		{"removed from a block's end", sql(`DELETE FROM audit_batches WHERE first = $1`, at(1, 8)), "record 8 of writer 1 was removed"},
		{"removed before it was signed", sql(`DELETE FROM audit_batches WHERE first = $1`, at(1, 11)), "record 11 of writer 1 was removed"},
		{"a whole chain removed", sql(`DELETE FROM audit_batches WHERE first > $1`, at(2, 0)), "record 1 of writer 2 was removed"},
		{"reordered", func(t *testing.T, s *Store) {
			a, b := body(t, s, 2), body(t, s, 3)
			setBody(t, s, 2, b)
			setBody(t, s, 3, a)
		}, `record 2 of writer 1 (call "call03")`},
		{"inserted in a row", func(t *testing.T, s *Store) { setBody(t, s, 2, append(body(t, s, 2), body(t, s, 7)...)) }, `record 3 of writer 1 (call "call07")`},
		{"inserted in no chain", sql(`INSERT INTO audit_batches SELECT first + 9 * 4294967296, body, format FROM audit_batches WHERE first = $1`, at(1, 1)), "record 1 of writer 10 belongs to no chain"},
		{"forged with good hashes", func(t *testing.T, s *Store) {
			forger := audit.HashChain{Link: s.queueChain.Link, Key: audit.NewKey([32]byte{})}
			check(t, s.db.run([]statement{insertBatch(forger.Append([][]byte{(&audit.Record{Call: "forged"}).Encode(nil)}))}))
		}, `record 14 of writer 1 (call "forged")`},
		{"first block removed", dropBlock(1, 1, 4), "record 1 of writer 1 was removed"},
		{"middle block removed", dropBlock(2, 5, 8), "record 5 of writer 1 was removed"},
		{"last block removed", dropBlock(3, 9, 10), "record 9 of writer 1 was removed"},
		{"checkpoint swapped", sql(`UPDATE audit_blocks SET checkpoint = (SELECT checkpoint FROM audit_blocks WHERE number = 1), tag = (SELECT tag FROM audit_blocks WHERE number = 1) WHERE number = 3`), "checkpoint 3 was edited"},
		{"index swapped", sql(`UPDATE audit_blocks SET idx = (SELECT idx FROM audit_blocks WHERE number = 1) WHERE number = 2`), "index of block 2"},
		{"index damaged", sql(`UPDATE audit_blocks SET idx = tag WHERE number = 2`), "index of block 2"},
		{"oldest time moved", sql(`UPDATE audit_blocks SET oldest = newest WHERE number = 2`), "index of block 2"},
		{"newest time moved", sql(`UPDATE audit_blocks SET newest = 0 WHERE number = 1`), "index of block 1"},
		{"tail hidden", sql(`UPDATE audit_writers SET sealed = 13 WHERE id = 1`), "record 11 of writer 1 belongs to no chain"},
		{"tail partly hidden", sql(`UPDATE audit_writers SET sealed = 12 WHERE id = 1`), "record 11 of writer 1 was removed"},
		{"writer hidden", sql(`DELETE FROM audit_writers WHERE id = 1`), "record 11 of writer 1 belongs to no chain"},
	}
	both(t, func(t *testing.T, o Options) {
		s := openLog(t, o, 4)
		writeLog(t, s, 1, 10)
		check(t, s.Put(ctx, Doc{Kind: "k"}, &audit.Record{Operation: "Approve"}))
		check(t, s.Checkpoint(ctx))
		writeLog(t, s, 11, 13)
		tables := []string{"audit_writers", "audit_batches", "audit_blocks"}
		for _, table := range tables {
			exec(t, s, `CREATE TABLE good_`+table+` AS SELECT * FROM `+table)
		}
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				s.tamperedWriters.Clear()
				for _, table := range tables {
					overriding := map[bool]string{true: " OVERRIDING SYSTEM VALUE"}[o.Database != ""]
					exec(t, s, `DELETE FROM `+table)
					exec(t, s, `INSERT INTO `+table+overriding+` SELECT * FROM good_`+table)
				}
				if report := must(verify(s, "")); report != (audit.Report{Records: 14, Unsigned: 3, Writers: 2, Checkpoints: 3}) {
					t.Fatalf("before tampering: %+v", report)
				}
				c.tamper(t, s)
				_, err := verify(s, "")
				wantErrText(t, err, c.want)

				check(t, s.Checkpoint(ctx))
				if _, err := verify(s, ""); !errors.As(err, new(*audit.Tampered)) {
					t.Errorf("the next checkpoint covered it up: %v", err)
				}
			})
		}
	})
}

func TestRecordingGoesOnAfterTampering(t *testing.T) {
	var log logBuffer
	s := openLog(t, Options{Dir: t.TempDir(), Log: log.logger()}, 4)
	writeLog(t, s, 1, 3)
	exec(t, s, `DELETE FROM audit_batches WHERE first = $1`, at(1, 2))
	check(t, s.Checkpoint(ctx))
	writeLog(t, s, 4, 5)
	check(t, s.Checkpoint(ctx))
	if text := log.String(); !strings.Contains(text, "was tampered with") || !strings.Contains(text, "audit checkpoint") {
		t.Errorf("the process log has:\n%s", text)
	}
}

func TestKeptCheckpointFindsACutTail(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		var log logBuffer
		o.Log = log.logger()
		s := openLog(t, o, 4)
		writeLog(t, s, 1, 5)
		check(t, s.Checkpoint(ctx))
		writeLog(t, s, 6, 7)
		check(t, s.Close())
		kept := log.String()
		s = openLog(t, o, 4)
		if report := must(verify(s, kept)); report.Kept != 3 || report.Unsigned != 0 {
			t.Fatalf("verified %+v", report)
		}

		exec(t, s, `DELETE FROM audit_blocks WHERE number = 2`)
		exec(t, s, `DELETE FROM audit_batches WHERE first > $1`, at(1, 4))
		must(verify(s, ""))
		_, err := verify(s, kept)
		wantErrText(t, err, "record 5 of writer 1 was cut off")
		writeLog(t, s, 8, 20)
		check(t, s.Checkpoint(ctx))
		_, err = verify(s, kept)
		wantErrText(t, err, "record 5 of writer 1 was cut off")
	})
}

func TestServerLogsACommandsCheckpoint(t *testing.T) {
	var log logBuffer
	dir := t.TempDir()
	server := open(t, Options{Dir: dir, Serving: true, Log: log.logger()})
	server.SetSigner(testKeys())
	command := openLog(t, Options{Dir: dir}, 4)
	writeLog(t, command, 1, 1)
	check(t, errors.Join(command.Close(), server.Close()))
	if n := strings.Count(log.String(), "audit checkpoint"); n != 1 {
		t.Errorf("the process log has %d checkpoints, want 1", n)
	}
}

func TestCheckpointsNeedTheKey(t *testing.T) {
	s := openLog(t, Options{Dir: t.TempDir()}, 4)
	s.SetSigner(must(tokens.NewKeyring(must(tokens.NewSecrets()))))
	writeLog(t, s, 1, 2)
	check(t, s.Checkpoint(ctx))
	_, err := verify(s, "")
	wantErrText(t, err, "not signed by these keys")
}

func TestRetention(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		var log logBuffer
		o.Log, o.Retention = log.logger(), time.Hour
		s := openLog(t, o, 2)
		wantLeft := func(n int) {
			t.Helper()
			stored, exported := must(verify(s, log.String())), must(verifyExport(s))
			if rows := count(t, s, "audit_batches"); rows != n || len(list(t, s, audit.Filter{})) != n || stored.Records != int64(n) || exported.Records != int64(n) {
				t.Fatalf("%d rows, want %d; verified %+v and %+v", rows, n, stored, exported)
			}
		}
		writeLog(t, s, 1, 40)
		check(t, s.Checkpoint(ctx))
		between := time.Now()
		writeLog(t, s, 41, 45)
		check(t, s.Checkpoint(ctx))
		check(t, s.pruneLog(ctx, time.Now()))
		wantLeft(45)
		check(t, s.pruneLog(ctx, between.Add(time.Hour)))
		wantLeft(5)
		check(t, s.pruneLog(ctx, time.Now().Add(3*time.Hour)))
		wantLeft(0)
		writeLog(t, s, 46, 50)
		wantLeft(5)

		// Pruning by hand is not retention.
		exec(t, s, `DELETE FROM audit_blocks WHERE number = (SELECT min(number) FROM audit_blocks)`)
		exec(t, s, `DELETE FROM audit_batches WHERE first <= $1`, at(1, 47))
		_, err := verify(s, "")
		wantErrText(t, err, "was removed")
	})
}

func TestReplicasSignAndVerifyAtOnce(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		var g errgroup.Group
		for range 3 {
			s := openLog(t, o, 8)
			g.Go(func() (err error) {
				for i := 0; i < 20 && err == nil; i++ {
					err = errors.Join(s.Commit(ctx, Change{Record: &audit.Record{}}), s.Checkpoint(ctx))
					if err == nil && i%4 == 0 {
						_, err = verify(s, "")
					}
				}
				return err
			})
		}
		check(t, g.Wait())
		if report := must(verify(openLog(t, o, 8), "")); report.Records != 60 || report.Unsigned != 0 {
			t.Errorf("verified %+v", report)
		}
	})
}
