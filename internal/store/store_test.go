package store

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/pgtest"
	"github.com/hopguard/hopguard/tokens"
)

var ctx = context.Background()

const testSecret = "a secret for tests, long enough"

var testKeys = sync.OnceValue(func() *tokens.Keyring { return must(tokens.NewKeyring(must(tokens.NewSecrets()))) })

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantErr(t fataler, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("error = %v, want %v", got, want)
	}
}

func wantErrText(t fataler, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("error = %v, want one with %q", err, text)
	}
}

// both runs a test on each database, with the options of a serving process.
func both(t *testing.T, test func(t *testing.T, o Options)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(t, Options{Dir: t.TempDir(), Serving: true}) })
	t.Run("postgres", func(t *testing.T) { test(t, Options{Database: pgtest.URL(t), Secret: testSecret, Serving: true}) })
}

func open(t testing.TB, o Options) *Store {
	t.Helper()
	s, err := Open(ctx, o)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

// crash ends s without the indexing and signing that Close does.
func crash(s *Store) {
	s.stop()
	s.db.run = func([]statement) error { return ErrClosed }
	s.signer.Store(nil)
	_ = s.Close()
}

func exec(t fataler, s *Store, text string, args ...any) {
	t.Helper()
	_, err := s.db.writer.ExecContext(ctx, text, args...)
	check(t, err)
}

func count(t fataler, s *Store, table string) (n int) {
	t.Helper()
	check(t, query(ctx, s.db.reader, into(&n), `SELECT count(*) FROM `+table))
	return n
}

type logBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

func (l *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func TestProcessesStartTogether(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		o.Serving = false
		var g errgroup.Group
		for i := range 6 {
			g.Go(func() error {
				s, err := Open(ctx, o)
				if err != nil {
					return err
				}
				return errors.Join(s.Put(ctx, Doc{Kind: "k", Key: fmt.Sprint(i)}), s.Close())
			})
		}
		check(t, g.Wait())
		if docs := must(open(t, o).Docs(ctx, DocFilter{Kind: "k"})); len(docs) != 6 {
			t.Fatalf("%d documents can be read, want 6", len(docs))
		}
	})
}

func TestNewerFormatIsRefused(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s := open(t, o)
		exec(t, s, `INSERT INTO hopguard_format (version_id, is_applied) VALUES (99, true)`)
		check(t, s.Close())
		_, err := Open(ctx, o)
		wantErrText(t, err, "format 99, from a newer release")
	})
}

func TestOneServingProcess(t *testing.T) {
	o := Options{Dir: t.TempDir(), Serving: true}
	first := open(t, o)
	_, err := Open(ctx, o)
	wantErrText(t, err, "another hopguard is serving")
	_, err = open(t, Options{Dir: o.Dir}).Lookup(ctx, Query{Holders: []call.Key{{1}}})
	wantErrText(t, err, "another hopguard is serving")
	check(t, first.Close())
	open(t, o)
}

func TestFilesArePrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "dätä #1? 100% a+b&c=d")
	s := open(t, Options{Dir: dir + "/", Serving: true})
	check(t, s.Commit(ctx, Change{Record: &audit.Record{}}))
	paths := must(os.ReadDir(dir))
	if len(paths) != 6 {
		t.Errorf("the folder has %v", paths)
	}
	for _, entry := range paths {
		if mode := must(entry.Info()).Mode(); mode != 0o600 {
			t.Errorf("%s has mode %v", entry.Name(), mode)
		}
	}
	if mode := must(os.Stat(dir)).Mode().Perm(); mode != 0o700 {
		t.Errorf("the folder has mode %v", mode)
	}
}

func TestOpenErrors(t *testing.T) {
	dir := t.TempDir()
	check(t, open(t, Options{Dir: dir}).Close())
	check(t, os.Remove(filepath.Join(dir, "hopguard.key")))
	_, err := Open(ctx, Options{Dir: dir})
	wantErrText(t, err, "hopguard.key, is missing")

	check(t, os.WriteFile(filepath.Join(dir, "hopguard.db"), bytes.Repeat([]byte("junk"), 2000), 0o600))
	_, err = Open(ctx, Options{Dir: dir, Secret: testSecret})
	wantErrText(t, err, "not a database")

	_, err = Open(ctx, Options{Database: "postgres://127.0.0.1/x"})
	wantErrText(t, err, "needs `secret`")
	_, err = Open(ctx, Options{Database: "postgres://me:hunter%2@127.0.0.1/x", Secret: testSecret})
	if wantErrText(t, err, "not a PostgreSQL URL"); strings.Contains(err.Error(), "hunter") {
		t.Errorf("the error has the password: %v", err)
	}
}

func TestDocs(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s := open(t, o)
		now := time.Now().Truncate(time.Microsecond)
		_, err := s.Get(ctx, "pin", "a\x00\xff")
		wantErr(t, err, ErrNotFound)
		d := Doc{Kind: "pin", Key: "a/1", Group: "g", Value: []byte("plain words"), Due: now}
		check(t, s.Put(ctx, d))
		wantErr(t, s.Put(ctx, d), ErrConflict)
		got := must(s.Get(ctx, "pin", "a/1"))
		if got.Version != 1 || got.Group != "g" || string(got.Value) != "plain words" || !got.Due.Equal(now) || !got.Expires.IsZero() {
			t.Fatalf("got %+v", got)
		}
		check(t, s.Put(ctx, got))
		wantErr(t, s.Put(ctx, got), ErrConflict)

		check(t, s.Put(ctx, Doc{Kind: "pin", Key: "a/2", Due: now.Add(-time.Hour)}))
		check(t, s.Put(ctx, Doc{Kind: "pin", Key: "b", Group: "g"}))
		check(t, s.Put(ctx, Doc{Kind: "other", Key: "a/3"}))
		for want, f := range map[string]DocFilter{
			"a/1 a/2 b": {KeysOnly: true}, "a/1 b": {Group: "g"}, "a/1 a/2": {Prefix: "a/"},
			"a/2 a/1": {DueBy: now}, "a/2": {DueBy: now, Limit: 1}, "": {Prefix: "%"},
		} {
			f.Kind = "pin"
			var keys []string
			for _, d := range must(s.Docs(ctx, f)) {
				keys = append(keys, d.Key)
			}
			if got := strings.Join(keys, " "); got != want {
				t.Errorf("%+v gives %q, want %q", f, got, want)
			}
		}

		old := must(s.Get(ctx, "pin", "b"))
		expired := old
		expired.Expires = now.Add(-time.Second)
		check(t, s.Put(ctx, expired))
		_, err = s.Get(ctx, "pin", "b")
		wantErr(t, err, ErrNotFound)
		check(t, s.Put(ctx, Doc{Kind: "pin", Key: "b"}))
		wantErr(t, s.Put(ctx, old), ErrConflict)

		check(t, s.Delete(ctx, "pin", "b"))
		_, err = s.Get(ctx, "pin", "b")
		wantErr(t, err, ErrNotFound)
	})
}

func TestDocsAreEncryptedAndTiedToTheirKey(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s := open(t, o)
		check(t, s.Put(ctx, Doc{Kind: "approval", Key: "a", Value: []byte("approved")}))
		check(t, s.Put(ctx, Doc{Kind: "approval", Key: "b", Value: []byte("waiting")}))
		var stored []byte
		check(t, query(ctx, s.db.reader, into(&stored), `SELECT value FROM docs WHERE key = $1`, blob("a")))
		if len(stored) == 0 || bytes.Contains(stored, []byte("approved")) {
			t.Fatalf("stored as %q", stored)
		}
		exec(t, s, `UPDATE docs SET value = $1`, stored)
		_, err := s.Get(ctx, "approval", "b")
		wantErrText(t, err, "cannot decrypt")

		o.Serving, o.Secret = false, "another secret"
		_, err = open(t, o).Get(ctx, "approval", "a")
		wantErrText(t, err, "another secret")
	})
}

func TestPutHasOneWinnerAndOneRecord(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		a := open(t, o)
		o.Serving = false
		stores := []*Store{a, open(t, o)}
		check(t, a.Put(ctx, Doc{Kind: "approval", Key: "x"}))
		for version := range int64(3) {
			var g errgroup.Group
			for i := range 8 {
				g.Go(func() error {
					who := fmt.Sprint(i)
					err := stores[i%2].Put(ctx, Doc{Kind: "approval", Key: "x", Value: []byte(who), Version: version + 1}, &audit.Record{Operation: "Approve", DecidedBy: who})
					if errors.Is(err, ErrConflict) {
						return nil
					}
					return err
				})
			}
			check(t, g.Wait())
			records := list(t, a, audit.Filter{})
			if winner := string(must(a.Get(ctx, "approval", "x")).Value); len(records) != int(version)+1 || records[version].DecidedBy != winner {
				t.Fatalf("%s won, and the records are %+v", winner, records)
			}
		}
		must(verify(a, ""))
	})
}

func TestSweep(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		o.Serving = false
		s, now := open(t, o), time.Now()
		marks := []call.Mark{{Holder: call.Key{1}, Name: "stays", Expires: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)}}
		for i := range 600 {
			marks = append(marks, call.Mark{Holder: call.Key{byte(i)}, Name: fmt.Sprint(i), Expires: now.Add(time.Hour)})
		}
		must(s.Lookup(ctx, Query{Count: call.Key{2}}))
		check(t, errors.Join(s.Commit(ctx, Change{Marks: marks}), s.keeper.flush()))
		check(t, s.Put(ctx, Doc{Kind: "k", Key: "goes", Expires: now.Add(time.Hour)}))
		check(t, s.Put(ctx, Doc{Kind: "k", Key: "stays"}))
		for _, step := range []struct {
			after       time.Duration
			marks, docs int
		}{{0, 602, 2}, {2 * time.Hour, 2, 1}, {31 * 24 * time.Hour, 1, 1}} {
			check(t, s.sweep(ctx, now.Add(step.after)))
			if marks, docs := count(t, s, "marks"), count(t, s, "docs"); marks != step.marks || docs != step.docs {
				t.Errorf("after %v: %d marks and %d documents, want %+v", step.after, marks, docs, step)
			}
		}
	})
}

// commitCall stores a record, a task and a mark.
func commitCall(s *Store, id string) error {
	return s.Commit(ctx, Change{
		Record: &audit.Record{Call: id, Status: 200, Detail: strings.Repeat(id, 300)},
		Tasks:  []call.Task{{Agent: "a", ID: id, Owner: call.Key{1}}},
		Marks:  []call.Mark{{Holder: call.Key{1}, Name: id}},
	})
}

func wantCalls(t *testing.T, s *Store, ids ...string) {
	t.Helper()
	found := must(s.Lookup(ctx, Query{Agent: "a", Tasks: append([]string{"lost"}, ids...), Holders: []call.Key{{1}}}))
	if records := list(t, s, audit.Filter{}); len(found.Tasks) != len(ids) || len(found.Marks) != len(ids) || len(records) != len(ids) {
		t.Errorf("%d tasks, %d marks and %d records, want %d of each", len(found.Tasks), len(found.Marks), len(records), len(ids))
	}
	s.SetSigner(testKeys())
	check(t, s.Checkpoint(ctx))
	if report := must(verify(s, "")); report.Records != int64(len(ids)) {
		t.Errorf("verified %+v", report)
	}
}

func TestRecoversFromAFullDisk(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir(), Serving: true})
	exec(t, s, `PRAGMA max_page_count = 40`)
	var ids []string
	var err error
	for err == nil {
		ids = append(ids, fmt.Sprint("call", len(ids)))
		err = commitCall(s, ids[len(ids)-1])
	}
	wantErrText(t, err, "disk is full")
	ids = ids[:len(ids)-1]
	for range 3 {
		wantErrText(t, s.Ping(ctx), "disk is full")
	}
	must(s.Lookup(ctx, Query{Count: call.Key{2}})) // its call may outlast the failure, and must stay counted
	wantErrText(t, commitCall(s, "lost"+strings.Repeat("!", 20)), "disk is full")
	exec(t, s, `PRAGMA max_page_count = 1000000`)
	check(t, errors.Join(s.Ping(ctx), commitCall(s, "after")))
	if n := must(s.Lookup(ctx, Query{Count: call.Key{2}})).Count; n != 2 {
		t.Errorf("the second count is %d", n)
	}
	wantCalls(t, s, append(ids, "after")...)
}

func TestRecoversFromADatabaseRestart(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	s := open(t, Options{Database: server.URL(t), Secret: testSecret, Serving: true})
	check(t, commitCall(s, "before"))
	server.Stop(t)
	_, err := s.Lookup(ctx, Query{Holders: []call.Key{{1}}})
	if err == nil || commitCall(s, "lost") == nil || s.Ping(ctx) == nil {
		t.Fatal("the store answered with its database down")
	}
	server.Start(t)
	check(t, commitCall(s, "after"))
	wantCalls(t, s, "before", "after")
}

func TestCommitWhoseAnswerIsLost(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s := open(t, o)
		check(t, commitCall(s, "first"))
		run := s.db.run
		s.db.run = func(work []statement) error {
			if err := run(work); err != nil || work[0].scan != nil {
				return err
			}
			return sql.ErrConnDone
		}
		wantErr(t, commitCall(s, "second"), sql.ErrConnDone)
		s.db.run = run
		check(t, commitCall(s, "third"))
		wantCalls(t, s, "first", "second", "third")
	})
}

func TestClosedStoreRefuses(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir(), Serving: true})
	check(t, s.Close())
	wantErr(t, commitCall(s, "x"), ErrClosed)
}

// macOS needs both settings for a commit to outlast a power cut. Elsewhere fullfsync changes nothing.
func TestSQLiteSyncsInFull(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir()})
	for pragma, want := range map[string]int{"synchronous": 2, "fullfsync": 1} {
		var got int
		check(t, query(ctx, s.db.writer, into(&got), `PRAGMA `+pragma))
		if got != want {
			t.Errorf("%s is %d, want %d", pragma, got, want)
		}
	}
}
