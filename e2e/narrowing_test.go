package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

// narrowingScopes is a set of the scopes s0 to s7.
type narrowingScopes uint8

func (s narrowingScopes) join(separator string) string {
	var names []string
	for i := range 8 {
		if s&(1<<i) != 0 {
			names = append(names, fmt.Sprint("s", i))
		}
	}
	return strings.Join(names, separator)
}

type narrowingAgent struct {
	name           string
	requires, uses narrowingScopes
	drops          narrowingScopes // by policy, on each call that it makes
	mayCall        []*narrowingAgent
}

// needs is what the agent needs, and those that it may call, transitively.
func (a *narrowingAgent) needs(seen map[*narrowingAgent]bool) narrowingScopes {
	if seen[a] {
		return 0
	}
	seen[a] = true
	all := a.requires | a.uses
	for _, next := range a.mayCall {
		all |= next.needs(seen)
	}
	return all
}

// Random walks over random graphs of agents, scopes and policies: each hop gets
// exactly what the formula gives, and never more or for longer than its parent.
func TestNarrowingOnRandomGraphs(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	oneIn := func(n int) (s narrowingScopes) {
		for i := range 8 {
			if random.IntN(n) == 0 {
				s |= 1 << i
			}
		}
		return s
	}
	issuer, mock := idp.Start(t), harness.NewMock(t)
	mock.Handle(delegationAnswer)

	var agents []*narrowingAgent
	yaml, rego := "policies: ./policies\nlimits: {rate: off}\nissuers: [{url: "+issuer.URL+"}]\nagents:\n", "package hopguard\n"
	for graph := range 10 {
		group := make([]*narrowingAgent, 6)
		for i := range group {
			group[i] = &narrowingAgent{name: fmt.Sprintf("g%d-%d", graph, i), requires: oneIn(16), uses: oneIn(4), drops: oneIn(8)}
		}
		for _, a := range group {
			var names []string
			for _, next := range group {
				if next != a && random.IntN(10) < 3 {
					a.mayCall, names = append(a.mayCall, next), append(names, next.name)
				}
			}
			yaml += fmt.Sprintf("  %s: {url: %s, side_effects: false, requires: [%s], uses: [%s], may_call: [%s], identity: {api_key: %[1]s%[6]s}}\n",
				a.name, mock.URL, a.requires.join(","), a.uses.join(","), strings.Join(names, ","), delegationKey)
			for _, scope := range strings.Fields(a.drops.join(" ")) {
				rego += fmt.Sprintf("drop_scopes contains %q if input.caller == %q\n", scope, a.name)
			}
		}
		agents = append(agents, group...)
	}
	p := harness.New(t).Write("policies/rules.rego", rego).Configure(yaml).Start()

	outcomes := map[string]int{}
	for walk := range 200 {
		user, agent, held := fmt.Sprint("user", walk), agents[random.IntN(len(agents))], ^oneIn(8)
		c := p.Caller(agent.name, issuer.Token(idp.Token{
			Subject: user, Audience: []string{p.AgentURL(agent.name)}, Scope: held.join(" "), TTL: time.Duration(10+random.IntN(100)) * time.Minute,
		}))
		expiry, _ := strconv.Atoi(harness.Claims(c.Token).Str("exp"))
		var chain []*narrowingAgent
		var dropped narrowingScopes
		for {
			mock.Reset()
			r := c.Send("working")
			granted := held & agent.needs(map[*narrowingAgent]bool{}) &^ dropped
			looped, lacks := slices.Contains(chain, agent) || len(chain) == 5, agent.requires&^granted != 0
			if looped || lacks {
				if r.Status != http.StatusForbidden && r.State != "rejected" || r.Reason != "delegation_denied" && !lacks || r.Reason != "insufficient_scope" && !looped {
					t.Fatalf("walk %d: %s requires [%s], is granted [%s], and the call got %s", walk, agent.name, agent.requires.join(" "), granted.join(" "), r)
				}
				mock.NeverReached(t)
				outcomes[r.Reason]++
				break
			}
			r.OK(t)
			got := mock.Last(t)
			exp, _ := strconv.Atoi(got.Claims().Str("exp"))
			if got.Claims().Str("scope") != granted.join(" ") || got.Claims().Str("sub") != user || exp == 0 || exp > expiry {
				t.Fatalf("walk %d: under [%s] until %d, %s should get [%s], and got %s", walk, held.join(" "), expiry, agent.name, granted.join(" "), got.Claims())
			}
			outcomes[fmt.Sprint("hop ", len(chain)+1)]++
			if len(agent.mayCall) == 0 {
				break
			}
			next := agent.mayCall[random.IntN(len(agent.mayCall))]
			if c = p.Caller(next.name, got.Token); random.IntN(2) == 0 {
				c = p.Caller(next.name, agent.name+delegationKey).With("Baggage", got.Header.Get("Baggage"))
			}
			chain, agent, held, dropped, expiry = append(chain, agent), next, granted, agent.drops, exp
		}
	}
	if outcomes["hop 4"] == 0 || outcomes["insufficient_scope"] == 0 || outcomes["delegation_denied"] == 0 {
		t.Errorf("the walks were too tame: %v", outcomes)
	}
}
