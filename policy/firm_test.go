package policy

import (
	"reflect"
	"testing"
)

func TestFirmKeepsDepthCyclesAndTheAnonymousRule(t *testing.T) {
	e, err := Load(Options{Depth: 1})
	if err != nil {
		t.Fatal(err)
	}
	firm, err := e.Firm()
	if err != nil {
		t.Fatal(err)
	}
	for _, effect := range []Effect{Work, Unknown} {
		got, err := firm.Decide(t.Context(), &Input{
			Effect: effect, Caller: "a", Chain: []string{"b", "a"}, Agent: Agent{Name: "b", SideEffects: true},
			Subject: Subject{Issuer: "urn:hopguard:anonymous"}, Taint: Taint{Sources: []string{"c"}},
		})
		want := []string{"b is already in this chain", "the chain would pass through more than 1 agents (limits.depth)"}
		if err != nil || !reflect.DeepEqual(got.Delegation, want) || len(got.Deny) != 1 || len(got.Confirm) > 0 {
			t.Errorf("%s: %+v, %v", effect, got, err)
		}
	}
}
