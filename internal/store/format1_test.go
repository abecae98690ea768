package store

import (
	"bytes"
	"database/sql"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
)

// format1 returns a copy of testdata/format1, changed by some SQL. The first release wrote it
// with one task in the tables and one in the backlog. e2e/testdata/format1 has fuller stores.
func format1(t *testing.T, change string) Options {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	o := Options{Dir: dir, Secret: testSecret}
	execOutside(t, o, change)
	return o
}

func execOutside(t *testing.T, o Options, text string) {
	db := must(sql.Open("sqlite3", filepath.Join(o.Dir, "hopguard.db")))
	defer db.Close()
	must(db.Exec(text))
}

func TestOpensFormat1(t *testing.T) {
	const dir = "testdata/format1"
	s := open(t, format1(t, ""))
	checkIndexes(t, s)
	if d := must(s.Get(ctx, "pin", "travel")); string(d.Value) != "a card" {
		t.Errorf("document = %+v", d)
	}
	found := must(s.Lookup(ctx, Query{Agent: "travel", Tasks: []string{"indexed", "in-backlog"}, Owner: call.Key{1}, Context: "c-indexed", Holders: []call.Key{{2}}}))
	if len(found.Tasks) != 2 || found.Tasks[0].Owner != (call.Key{1}) || found.Tasks[1].Handle != (call.Key{3}) || found.Context.Upstream != "u" || len(found.Marks) != 2 {
		t.Errorf("found %+v", found)
	}
	if records := list(t, s, audit.Filter{Subject: "alice", Task: "indexed"}); len(records) != 1 || records[0].ScopesGranted[0] != "travel:plan" {
		t.Errorf("records = %+v", records)
	}
	jwks := must(os.ReadFile(filepath.Join(dir, "jwks.json")))
	if report := must(s.Verify(ctx, must(audit.NewVerifier(jwks)))); report.Records != 2 || report.Unsigned != 1 {
		t.Errorf("verified %+v", report)
	}
	export := bytes.NewReader(must(os.ReadFile(filepath.Join(dir, "export.jsonl"))))
	if report := must(audit.VerifyExport(export, must(audit.NewVerifier(jwks)))); report.Records != 1 {
		t.Errorf("verified %+v of the export", report)
	}
}

func TestFormat1TasksCanBeLostToANewContext(t *testing.T) {
	s := open(t, format1(t, ""))
	old := Query{Agent: "travel", Tasks: []string{"indexed"}, Owner: call.Key{1}, Context: "c-indexed"}
	upstream := must(s.Lookup(ctx, old)).Context.Upstream
	check(t, s.Commit(ctx, Change{Tasks: []call.Task{{Agent: "travel", Owner: call.Key{9}, Context: upstream, NewContext: true}}}))
	if found := must(s.Lookup(ctx, old)); found.Context != nil || found.Tasks[0].Owner != (call.Key{}) {
		t.Errorf("the earlier owner still finds %+v", found)
	}
}

func TestRetentionOfFormat1Tasks(t *testing.T) {
	for state, stays := range map[string]bool{
		"completed": false, "failed": false, "canceled": false, "rejected": false, "working": true, "input-required": true,
		"": true, // nothing says when it was last used, so its time starts with the migration
	} {
		o := format1(t, `UPDATE tasks SET updated = 1, state = CAST('`+state+`' AS BLOB)`)
		s := openPruning(t, o, time.Hour)
		check(t, s.pruneTasks(ctx, time.Now()))
		if found := must(s.Lookup(ctx, Query{Agent: "travel", Tasks: []string{"indexed"}})); (len(found.Tasks) == 1) != stays {
			t.Errorf("an old task that is %q: found %+v", state, found.Tasks)
		}
	}
}

func TestDamageStopsTheMigrationAndChangesNothing(t *testing.T) {
	for _, table := range []string{"tasks", "backlog"} {
		o := format1(t, `CREATE TABLE good AS SELECT body FROM `+table+`; UPDATE `+table+` SET body = substr(body, 1, length(body) - 1)`)
		_, err := Open(ctx, o)
		wantErrText(t, err, "is damaged")
		execOutside(t, o, `UPDATE `+table+` SET body = (SELECT body FROM good)`)
		if found := must(open(t, o).Lookup(ctx, Query{Agent: "travel", Tasks: []string{"indexed", "in-backlog"}})); len(found.Tasks) != 2 {
			t.Errorf("once %s was repaired: %+v", table, found)
		}
	}
}
