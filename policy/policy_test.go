package policy

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/compile"

	"github.com/hopguard/hopguard/policies"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// folder writes pairs of name and content into a new folder.
func folder(t testing.TB, files ...string) string {
	dir := t.TempDir()
	for pair := range slices.Chunk(files, 2) {
		write(t, filepath.Join(dir, pair[0]), pair[1])
	}
	return dir
}

func write(t testing.TB, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func load(t testing.TB, rules string) *Engine {
	t.Helper()
	e, err := Load(Options{Path: folder(t, "p.rego", "package hopguard\n"+rules), Agents: map[string]Edges{"travel": {MayCall: []string{"*"}}}})
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func input(doc string) *Input {
	in := must(ParseInput([]byte(doc)))
	in.Effect = cmp.Or(in.Effect, Work)
	return in
}

func summary(d *Decision) string {
	return fmt.Sprint(d.Delegation, d.Deny, union(d.Hold, d.Confirm), d.DropScopes)
}

func TestDecide(t *testing.T) {
	const design = `
deny contains "contractors may not delegate" if { "contractors" in input.subject.claims.groups; count(input.chain) > 0 }
hold contains "over 1000" if input.message.data[_].amount > 1000
drop_scopes contains "expense:approve" if input.caller == "travel"`
	for name, c := range map[string]struct{ rules, input, want string }{
		"nothing fires":      {design, `{}`, "[] [] [] []"},
		"deny and drop":      {design, `{"caller":"travel","chain":["travel"],"subject":{"claims":{"groups":["contractors"]}}}`, "[] [contractors may not delegate] [] [expense:approve]"},
		"escaped claim":      {design, `{"chain":["travel"],"subject":{"claims":{"gr\u006fups":["contractors"]}}}`, "[] [contractors may not delegate] [] []"},
		"hold":               {design, `{"message":{"data":[{"amount":1000.5}]}}`, "[] [] [over 1000] []"},
		"20 digits":          {`deny contains "x" if input.message.data[0] == 12345678901234567891`, `{"message":{"data":[12345678901234567890]}}`, "[] [] [] []"},
		"media type":         {`deny contains "x" if input.message.files[_].media_type == "text/html"`, `{"message":{"files":[{"media_type":" TEXT/Html ; x=1"}]}}`, "[] [x] [] []"},
		"only sends wait":    {`hold contains "x"`, `{"effect":"none"}`, "[] [] [] []"},
		"held extension":     {`hold contains "x"`, `{"effect":"unknown"}`, "[] [an extension's method cannot be held for a person: x] [] []"},
		"allow undefined":    {`allow if input.caller == "x"`, `{}`, "[] [" + notAllowed + "] [] []"},
		"allow false":        {`default allow := false`, `{}`, "[] [" + notAllowed + "] [] []"},
		"allow not boolean":  {`allow := input.subject.claims.ok`, `{"subject":{"claims":{"ok":"true"}}}`, "[] [" + notAllowed + "] [] []"},
		"allow reads deny":   {"allow if count(deny) == 0\ndeny contains \"x\" if input.message.text == \"a\"", `{"message":{"text":"b"}}`, "[] [] [] []"},
		"metadata":           {"# METADATA\n# title: why\ndeny contains rego.metadata.rule().title if input.message.text == \"\"", `{}`, "[] [why] [] []"},
		"template and print": {`deny contains $"not {input.caller}" if print(input)`, `{"caller":"travel"}`, "[] [not travel] [] []"},
		"no override":        {"allow := true\nedge := true\ndelegation := set()", `{"caller":"b","agent":{"name":"a"}}`, "[b may not call a: it is not in its may_call] [] [] []"},
		"depth":              {"allow := true", `{"chain":["a","b","c","d","e"]}`, "[the chain would pass through more than 5 agents (limits.depth)] [] [] []"},
	} {
		t.Run(name, func(t *testing.T) {
			e := load(t, c.rules)
			for range 2 {
				if d, err := e.Decide(t.Context(), input(c.input)); err != nil || summary(d) != c.want {
					t.Fatalf("got %+v, %v; want %s", d, err, c.want)
				}
			}
		})
	}
}

func TestMistakesShowAtLoad(t *testing.T) {
	const good = "package hopguard\ndeny contains \"x\" if input.caller == \"x\"\n"
	for _, c := range []struct{ file, content, want string }{
		{"p.rego", good + `deny contains "y" if input.subjet.id == "x"`, `p.rego:3: undefined ref: input.subjet.id: there is no field "subjet"`},
		{"p.rego", good + `deny contains "y" if not input.agent.sideeffects`, `p.rego:3: undefined ref`},
		{"p.rego", good + `deny contains "y" if { some f in input.message.files; f.mime == "x" }`, `p.rego:3: undefined ref`},
		{"p.rego", good + `deny contains "y" if input.caller == 5`, "p.rego:3: match error"},
		{"p.rego", good + `deny contains "y" if startswith(input.chain, "a")`, "p.rego:3: startswith: invalid argument"},
		{"p.rego", good + `deny contains "y" if http.send({})`, "p.rego:3: http.send is not allowed"},
		{"p.rego", good + `deny contains "y" if opa.runtime().env.HOME`, "p.rego:3: opa.runtime is not allowed"},
		{"p.rego", good + `deny contains "y" if json.verify_schema({})`, "p.rego:3: json.verify_schema is not allowed"},
		{"p.rego", good + "f(x) := x\ndeny contains \"y\" if f({}) with f as http.send", "p.rego:4: "},
		{"p.rego", good + `denny contains "y"`, "p.rego:3: nothing reads the rule denny: did you mean deny?"},
		{"p.rego", good + `deny contains "y" if input.operation == "message/send"`, `p.rego:3: input.operation is never "message/send": write "SendMessage"`},
		{"p.rego", good + "deny contains \"y\" if input.operation in polls\npolls := {\"tasks/get\"}", `p.rego:4: input.operation is never "tasks/get"`},
		{"p.rego", good + `drop_scope contains "y"`, "did you mean drop_scopes?"},
		{"p.rego", good + `hold if input.caller == "x"`, "p.rego:3: hold must be a set of strings"},
		{"p.rego", good + `hold contains {"msg": "x"}`, "p.rego:3: hold must be a set of strings"},
		{"p.rego", good + `allow := "yes"`, "p.rego:3: allow must be true or false"},
		{"p.rego", good + `deny contains "y" if {`, "p.rego:3: "},
		{"q.rego", "package hopgaurd\ndeny contains \"y\"", "q.rego:2: nothing reads deny in package hopgaurd"},
		{"p.rego", "package hopguard\nrefuse := true", "defines none of the rules"},
		{"data.json", `{"hopguard": {"deny": []}}`, "p.rego:2: conflicting rule"},
		{"data.json", `{"a": `, "data.json"},
	} {
		_, err := Load(Options{Renamed: map[string]string{"message/send": "SendMessage", "tasks/get": "GetTask"}, Path: folder(t, "p.rego", good, c.file, c.content)})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\ngot  %v\nwant %s", c.content, err, c.want)
		}
	}
	for _, path := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent")} {
		if _, err := Load(Options{Path: path}); err == nil {
			t.Errorf("%s loaded", path)
		}
	}
}

func TestFailuresRefuseWithoutQuoting(t *testing.T) {
	for rules, want := range map[string]string{
		`deny contains "x" if to_number(input.message.text) > 5`:                       "p.rego:2: eval_builtin_error in to_number",
		`deny contains input.message.data[0]`:                                          "not a string",
		"allow := input.message.text != \"\"\nallow := input.caller != \"\"":           "eval_conflict_error",
		"n := numbers.range(1, 9999)\ndeny contains \"x\" if n[_] + n[_] < n[_] - 1e9": "took more than 2s",
	} {
		_, err := load(t, rules).Decide(t.Context(), input(`{"message":{"text":"secret","data":[{"secret":1}]}}`))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %s", rules, err, want)
		}
	}
}

func TestExtremeNumbersNeverPass(t *testing.T) {
	e := must(Load(Options{Path: "../examples/policies/amount-limits"}))
	for _, n := range []string{"1e400", "1e999999", "1e99999999", "1e9999999999999", strings.Repeat("9", 1e6)} {
		d, err := e.Decide(t.Context(), input(`{"agent":{"name":"payments"},"message":{"data":[{"amount":`+n+`}]}}`))
		if err == nil && d.Verdict() != "deny" || len(n) > maxDigits && !strings.Contains(fmt.Sprint(err), "digits") {
			t.Errorf("%.20s: %v, %v", n, d, err)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	dir := folder(t,
		"règles.rego", "\uFEFFpackage hopguard\r\n\r\ndeny contains data.why if input.caller in data.lists.blocked\r\n",
		"data.json", "\uFEFF{\"why\": \"no\"}\r\n",
		"lists/any.yaml", "\uFEFFblocked:\r\n- travel\r\n",
		".git/broken.rego", "{", "README.md", "notes")
	link := filepath.Join(t.TempDir(), "link")
	bundle := filepath.Join(t.TempDir(), "bundle.tar.gz")
	var built bytes.Buffer
	source := folder(t, "p.rego", "package hopguard\ndeny contains data.why", "data.json", `{"why":"no"}`)
	if err := compile.New().WithPaths(source).WithAsBundle(true).WithOutput(&built).Build(t.Context()); err != nil {
		t.Fatal(err)
	}
	write(t, bundle, built.String())
	if err := os.Symlink(dir, link); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{dir, dir + "/", link, bundle} {
		d := must(must(Load(Options{Path: path})).Decide(t.Context(), &Input{Caller: "travel"}))
		if !slices.Equal(d.Deny, []string{"no"}) {
			t.Errorf("%s: %s", path, summary(d))
		}
	}
}

func TestWhatIsRead(t *testing.T) {
	all := jsontext.Value(`{"sub":"a", "groups":["x"], "email":"a@example.com"}`)
	for rules, want := range map[string]string{
		`allow if input.subject.id == "a"`:                           "",
		`allow if "x" in input.subject.claims.groups`:                `{"groups":["x"]}`,
		`allow if input.subject.claims[input.caller]`:                string(all),
		"allow := true\ntest_x if input.subject.claims.email":        "",
		"allow if f\nf if input.subject.claims.sub == input.task.id": `{"sub":"a"}`,
	} {
		if got := load(t, rules).Claims(all); string(got) != want {
			t.Errorf("%s: claims %s, want %s", rules, got, want)
		}
	}
	if load(t, "allow := true").ReadsTaint() || !load(t, "allow if count(input.taint.derived) == 0").ReadsTaint() {
		t.Error("ReadsTaint is wrong")
	}
}

func TestClockAndChanceAreNotCached(t *testing.T) {
	for _, rules := range []string{
		"deny contains sprintf(\"%d\", [now])\nnow := time.now_ns()",
		`deny contains uuid.rfc4122("k")`,
		"f := 1\ng() := 1\ndeny contains sprintf(\"%d\", [x]) if x := rand.intn(\"k\", 1000000000000)",
	} {
		e := load(t, rules)
		first := must(e.Decide(t.Context(), &Input{Time: time.Unix(1, 0)}))
		if second := must(e.Decide(t.Context(), &Input{Time: time.Unix(2, 0)})); summary(first) == summary(second) {
			t.Errorf("%s: twice %s", rules, summary(first))
		}
	}
}

func TestARuleOnTextLeavesTheOthersCached(t *testing.T) {
	e := load(t, "deny contains \"a\" if input.caller == \"x\"\ndeny contains \"b\" if input.message.text == \"x\"")
	for i := range 10 {
		must(e.Decide(t.Context(), input(fmt.Sprintf(`{"message":{"text":"%d"}}`, i))))
	}
	var sizes []int
	for _, q := range e.queries {
		sizes = append(sizes, q.cache.EstimatedSize())
	}
	if !slices.Equal(sizes, []int{1, 1, 0}) {
		t.Errorf("cached decisions: %v", sizes)
	}
}

func TestSchemaHasTheFields(t *testing.T) {
	type node struct {
		Properties map[string]node `json:"properties"`
	}
	var root node
	if err := json.Unmarshal([]byte(policies.Schema), &root); err != nil {
		t.Fatal(err)
	}
	var published, known []string
	for name, n := range root.Properties {
		for leaf := range n.Properties {
			published = append(published, name+"."+leaf)
		}
		if len(n.Properties) == 0 {
			published = append(published, name)
		}
	}
	for _, f := range fields {
		known = append(known, f.path)
	}
	if !slices.Equal(union(published, nil), union(known, nil)) {
		t.Errorf("the schema has %v, the engine %v", published, known)
	}
}

type syncBuffer struct {
	sync.Mutex
	text string
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	b.text += string(p)
	return len(p), nil
}

func (b *syncBuffer) await(t *testing.T, s string) {
	t.Helper()
	for range 500 {
		b.Lock()
		found := strings.Contains(b.text, s)
		b.Unlock()
		if found {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
	t.Fatalf("%q was never logged", s)
}

func TestWatch(t *testing.T) {
	dir := folder(t, "p.rego", "package hopguard\ndeny contains data.why", "data.yaml", "why: one")
	var log syncBuffer
	current := must(Watch(t.Context(), Options{Path: dir}, slog.New(slog.NewTextHandler(&log, nil))))
	why := func() string { return must(current().Decide(t.Context(), &Input{})).Deny[0] }
	first, digest := why(), current().Digest()

	write(t, filepath.Join(dir, "data.yaml"), "why: two")
	log.await(t, "policies reloaded")
	if first != "one" || why() != "two" || current().Digest() == digest {
		t.Fatalf("%s, then %s", first, why())
	}
	write(t, filepath.Join(dir, "p.rego"), "package hopguard\ndenny contains data.why")
	log.await(t, "p.rego:2")
	if why() != "two" {
		t.Fatal("a broken edit replaced the rules")
	}
}

func TestShippedRegoTests(t *testing.T) {
	dirs := must(filepath.Glob("../examples/policies/*/*_test.rego"))
	if len(dirs) < 8 {
		t.Fatalf("only %d examples", len(dirs))
	}
	for _, file := range append(dirs, "../policies/builtin_test.rego") {
		report, err := Test(t.Context(), filepath.Dir(file))
		if err != nil {
			t.Error(err)
			continue
		}
		for _, r := range report.Tests {
			if r.Outcome != "pass" {
				t.Errorf("%+v", r)
			}
		}
		if len(report.Coverage) != 1 || report.Coverage[0].Percent != 100 {
			t.Errorf("%s: coverage %+v", file, report.Coverage)
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	const rules = `
allow if { input.operation in {"SendMessage", "GetTask"}; "expense:read" in input.scopes }
deny contains "suspended" if input.subject.id in {"suspended-1", "suspended-2"}
deny contains "guest" if startswith(input.subject.id, "guest:")
deny contains "frozen" if input.subject.claims.tenant == "frozen"
deny contains "deep" if count(input.chain) > 2
deny contains "mfa" if { "expense:approve" in input.scopes; not "mfa" in input.subject.claims.amr }
`
	in := input(`{"agent":{"name":"expense"},"scopes":["expense:read"],"subject":{"id":"alice","issuer":"https://id.example.com","claims":
{"iss":"https://id.example.com","sub":"alice","aud":"https://agents.example.com","exp":1900000000,"iat":1800000000,"jti":"8f14e45fceea167a","scope":"expense:read expense:write","tenant":"acme","amr":["pwd","mfa"]}},
"message":{"text":"` + strings.Repeat("Book a room. ", 70) + `"}}`)
	for _, c := range [][2]string{
		{"cached", rules},
		{"one rule on text", rules + `deny contains "text" if contains(input.message.text, "password")`},
	} {
		e := load(b, c[1])
		b.Run(c[0], func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(e.Decide(b.Context(), in))
			}
		})
	}
}
