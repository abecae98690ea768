package ownership

import (
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/call/calltest"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

func owner(user, caller string) Owner {
	c := call.Caller{Subject: calltest.Name(user)}
	if caller != "" {
		c.Agent = &config.Agent{Name: caller}
	}
	if user == "anonymous" {
		c.Origin.Subject.Issuer = tokens.AnonymousIssuer
	}
	return Of(c, "pay", calltest.Name)
}

func factsWith(names call.Names, tasks ...call.Task) *call.Facts {
	facts := call.NewFacts(call.Key{9})
	facts.LoadTasks(names.Tasks(), tasks)
	return facts
}

func TestOnlyItsOwnerFindsATask(t *testing.T) {
	task := call.Task{ID: "t", Owner: owner("alice", "travel").Key, Context: "c", Upstream: "u", State: "working"}
	for _, names := range []call.Names{{Task: "t"}, {References: []string{"t"}}} {
		for _, other := range []Owner{owner("bob", "travel"), owner("alice", ""), owner("alice", "mail")} {
			_, err := other.Place(call.Works, names, factsWith(names, task))
			_, absent := other.Place(call.Works, names, factsWith(names))
			if err == nil || absent == nil || err.Error() != absent.Error() {
				t.Errorf("another's task gives %v, and none gives %v", err, absent)
			}
		}
	}
	names := call.Names{Task: "t", Context: "c"}
	if p, err := owner("alice", "travel").Place(call.Works, names, factsWith(names, task)); err != nil || p.Names.Context != "u" {
		t.Errorf("got %+v, %v", p, err)
	}
	names.Context = "u"
	if _, err := owner("alice", "travel").Place(call.Works, names, factsWith(names, task)); err == nil {
		t.Error("a task was moved to another context")
	}
}

func TestChosenContextsAreKeptApart(t *testing.T) {
	names, seen := call.Names{Context: "default"}, map[string]bool{"default": true}
	for _, o := range []Owner{owner("alice", ""), owner("bob", "")} {
		for _, pruned := range []time.Time{{}, calltest.Noon, calltest.Noon.Add(time.Hour)} {
			facts := factsWith(names)
			facts.Pruned = pruned
			p, err := o.Place(call.Works, names, facts)
			if err != nil || seen[p.Names.Context] {
				t.Fatalf("the agent gets %q again, %v", p.Names.Context, err)
			}
			seen[p.Names.Context] = true
			if holders := o.Holders(names, facts); len(holders) != 1 || holders[0] != p.Task.Memory {
				t.Error("the context's memory is not loaded")
			}
		}
	}
	if _, err := owner("anonymous", "").Place(call.Works, names, factsWith(names)); err == nil {
		t.Error("an anonymous caller chose a context")
	}
	if _, err := owner("anonymous", "").Place(call.Lists, call.Names{}, factsWith(names)); err == nil {
		t.Error("an anonymous caller listed tasks")
	}
}

func TestANewTaskIsClaimedOnlyWithProof(t *testing.T) {
	for _, c := range []struct {
		effect call.Effect
		named  string
		echoes bool
		want   call.Claim
	}{
		{call.Works, "", true, call.Take}, {call.Works, "", false, call.Void},
		{call.Works, "mine", true, call.Keep}, {call.Unknown, "", true, call.Keep}, {call.Inert, "", true, call.Keep},
	} {
		f := Follow(call.Task{ID: c.named}, c.effect, "")
		row, changed := f.See(call.Output{Task: "task-1", Context: "ctx-1", Echoes: c.echoes, State: call.State{Name: "working"}}, calltest.Noon)
		if !changed || row.Claim != c.want || c.effect == call.Works && !row.NewContext {
			t.Errorf("%+v: got %+v", c, row)
		}
	}
}

func TestAPollWritesOnlyWhatHasChanged(t *testing.T) {
	stored := call.Task{ID: "t", State: "working", Updated: calltest.Noon}
	for _, c := range []struct {
		state call.State
		want  bool
	}{
		{call.State{Name: "working", Since: calltest.Noon}, false},
		{call.State{Name: "working"}, false},
		{call.State{Name: "working", Since: calltest.Noon.Add(time.Second)}, true},
		{call.State{Name: "completed", Since: calltest.Noon.Add(time.Second), Ended: true}, true},
	} {
		row, changed := Follow(stored, call.Reads, "").See(call.Output{Task: "t", State: c.state}, calltest.Noon.Add(time.Hour))
		if changed != c.want || changed && (!row.Updated.Equal(c.state.Since) || row.Ended != c.state.Ended) {
			t.Errorf("%+v: got %+v, %v", c.state, row, changed)
		}
	}
}

func TestAReplyMayNotMentionAnothersTask(t *testing.T) {
	alice := owner("alice", "").Key
	f := Follow(call.Task{ID: "mine", Owner: alice}, call.Reads, "")
	ids, _ := f.Unchecked(call.Output{OtherTasks: []string{"mine", "older", "bobs", "unknown"}})
	facts := factsWith(call.Names{References: ids}, call.Task{ID: "older", Owner: alice}, call.Task{ID: "bobs"})
	if f.CheckMentioned([]string{"older", "unknown"}, facts) != nil || f.CheckMentioned(ids, facts) == nil {
		t.Error("only bob's task is foreign")
	}
	if _, err := f.Unchecked(call.Output{OtherTasks: make([]string, maxNamed+1)}); err == nil {
		t.Error("a reply may name any number of tasks")
	}
}
