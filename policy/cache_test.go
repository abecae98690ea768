package policy

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/rego"
	"github.com/open-policy-agent/opa/v1/util"
	"pgregory.net/rapid"
)

// Each of these reaches the input by another road.
var conditions = []string{
	`input.operation == "GetTask"`, `input.agent.side_effects`, `"a" in input.agent.skills`, `input.agent.provider == "a"`,
	`input.subject.id == input.caller`, `input.subject.issuer == "a"`, `input.chain == ["a", "b"]`, `count(input.scopes) == 1`,
	`input.subject.claims.a == "a"`, `not input.subject.claims.b`, `input.subject.claims["a.b"]`, `input.subject.claims[input.caller]`,
	`count(input.subject.claims) == 1`, `object.get(input, ["subject", "claims", "b"], "") == "a"`, `who.claims.b == "b"`,
	`input.message.text == "a"`, `input.message.data[_].a == "a"`, `input.message.files[_].name == "a"`,
	`input.task.id == "a"`, `input.task.context_id == "b"`, `input.taint.derived[_].source == "a"`, `"b" in input.taint.sources`,
	`input[_].id == "a"`, `input.agent[_] == "b"`, `contains(json.marshal(input), "\"ab\"")`,
	`helper`, `not helper`, `f("a")`, `chosen == 2`, `data.lib.by[input.caller]`, `data.lib.by[_]`, `count(data.lib.by) == 2`,
	`helper with input.caller as input.task.id`, `f("b") with f as g`, `every s in input.scopes { s == input.agent.name }`,
	`[s | some s in input.chain; s == input.subject.id] != []`, `$"{input.caller}{input.task.id}" == "ab"`,
}

const (
	helpers = `package hopguard
import input.subject as who
default helper := false
helper if input.caller == "a"
helper if input.message.text == "b"
f(x) if input.agent.name == x
g(x) if input.subject.claims.a == x
chosen := 1 if input.caller == "b" else := 2 if input.subject.id == "b"
`
	library = "package lib.by\na if input.task.id == \"b\"\nb if input.subject.claims.b == \"a\"\n"
)

// mutations each change one field, so that a field missing from the key shows
// as a stale decision.
func mutations(t *rapid.T, in *Input, m *Message) []func() {
	word := rapid.SampledFrom([]string{"", "a", "b", "ab"})
	words := rapid.SliceOfN(word, 0, 2)
	object := func() jsontext.Value {
		names := rapid.SampledFrom([]string{"a", "b", "a.b"})
		return must(json.Marshal(rapid.MapOfN(names, word, 0, 2).Draw(t, "object"), json.Deterministic(true)))
	}
	all := []func(){
		func() { in.Operation = rapid.SampledFrom([]string{"SendMessage", "GetTask"}).Draw(t, "operation") },
		func() { in.Effect = rapid.SampledFrom([]Effect{Work, None}).Draw(t, "effect") },
		func() { in.Agent.SideEffects = !in.Agent.SideEffects },
		func() { in.Subject.Claims = object() },
		func() { m.Data = []jsontext.Value{object()} },
		func() { m.Files = []File{{Name: word.Draw(t, "file")}} },
		func() { *m = Message{} },
		func() { in.Taint.Derived = []Derived{{word.Draw(t, "kind"), word.Draw(t, "source")}} },
	}
	for _, s := range []*string{&in.Agent.Name, &in.Agent.Provider, &in.Subject.ID, &in.Subject.Issuer, &in.Caller, &in.Task.ID, &in.Task.ContextID, &m.Text} {
		all = append(all, func() { *s = word.Draw(t, "word") })
	}
	for _, l := range []*[]string{&in.Agent.Skills, &in.Chain, &in.Scopes, &in.Taint.Sources} {
		all = append(all, func() { *l = words.Draw(t, "words") })
	}
	return all
}

// The engine splits the rules, trims the input and caches. Plain OPA, given the
// whole policy and the whole input each time, must agree with it.
func TestCachedDecisionsEqualPlainOPA(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	rapid.Check(t, func(r *rapid.T) {
		source := helpers
		for i, c := range rapid.SliceOfN(rapid.SampledFrom(conditions), 1, 4).Draw(r, "conditions") {
			n := string(rune('0' + i))
			head := rapid.SampledFrom([]string{`deny contains "N"`, `hold contains "N"`, `drop_scopes contains "N"`, "allow"}).Draw(r, "head")
			source += strings.Replace(head, "N", n, 1) + " if { " + c + " }\n"
		}
		e := must(Load(Options{Path: folder(t, "p.rego", source, "lib.rego", library)}))
		e.queries, e.rules = e.queries[1:], slices.DeleteFunc(e.rules, func(r *Rule) bool { return r.File == "builtin.rego" })
		plain := must(rego.New(rego.Query("data.hopguard"), rego.Module("p.rego", source), rego.Module("lib.rego", library)).PrepareForEval(t.Context()))

		var m Message
		in := &Input{Operation: "SendMessage", Effect: Work, Subject: Subject{Claims: jsontext.Value("{}")}, Message: func() Message { return m }}
		changes := mutations(r, in, &m)
		for range 60 {
			changes[rapid.IntRange(0, len(changes)-1).Draw(r, "change")]()
			whole := util.MustUnmarshalJSON(must(json.Marshal(in))).(map[string]any)
			maps.Copy(whole, map[string]any{"message": util.MustUnmarshalJSON(must(json.Marshal(m)))})
			result := must(plain.Eval(t.Context(), rego.EvalInput(whole)))[0].Expressions[0].Value.(map[string]any)
			var want Decision
			if err := json.Unmarshal(must(json.Marshal(result)), &want); err != nil {
				r.Fatal(err)
			}
			if strings.Contains(source, "allow if") && result["allow"] != true {
				want.Deny = append(want.Deny, notAllowed)
			}
			if in.Effect == None {
				want.Hold = nil
			}
			explained, _, err := e.Explain(t.Context(), in, nil)
			if got := must(e.Decide(t.Context(), in)); err != nil || summary(got) != summary(&want) || summary(explained) != summary(&want) {
				r.Fatalf("%s\non %v\nDecide %v, Explain %v (%v), OPA %v", source, whole, got, explained, err, want)
			}
		}
	})
}
