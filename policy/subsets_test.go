package policy

import (
	"fmt"
	"slices"
	"testing"
)

func TestSubsetsLeaveOutRulesThatNeedMore(t *testing.T) {
	e := load(t, `
deny contains "arguments" if not input.tool.arguments.ok
deny contains "taint" if count(input.taint.sources) == 0
deny contains "clock" if time.now_ns() > 0
deny contains "user" if input.subject.id != "alice"
deny contains "scopes" if count(input.scopes) == 0
deny contains "tool" if input.tool.name == "purge"`)
	for _, c := range []struct {
		rules *Engine
		want  []string
	}{
		{e, []string{"arguments", "clock", "scopes", "taint", "tool", "user"}},
		{must(e.BeforeCall()), []string{"scopes", "tool", "user"}},
		{must(e.BeforeUser()), []string{"tool"}},
		{must(must(e.Firm()).BeforeCall()), nil},
	} {
		if got := must(c.rules.Decide(t.Context(), input(`{"tool":{"name":"purge"}}`))).Deny; !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestARuleOnUsersIsNotRunAgainForEachTool(t *testing.T) {
	e := must(load(t, "deny contains \"a\" if input.subject.id == \"x\"\ndeny contains \"b\" if input.tool.name == \"x\"").BeforeCall())
	for i := range 100 {
		must(e.Decide(t.Context(), input(fmt.Sprintf(`{"subject":{"id":"%d"},"tool":{"name":"%d"}}`, i/10, i%10))))
	}
	for _, q := range e.queries {
		if n := q.cache.EstimatedSize(); n > 10 {
			t.Errorf("%v were run %d times", q.names, n)
		}
	}
}
