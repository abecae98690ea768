package taint

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/call/calltest"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/sources"
	"github.com/hopguard/hopguard/sanitize"
)

// A world is some agents, a store and a clock. Each agent has one context.
type world struct {
	calltest.Marks
	*Tracker
	t      testing.TB
	agents map[string]*config.Agent
	now    time.Time
}

func newWorld(t testing.TB, agents ...config.Agent) *world {
	w := &world{Marks: calltest.Marks{}, t: t, agents: map[string]*config.Agent{}, now: calltest.Noon}
	for _, name := range []string{"hotels", "rates", "travel", "pay"} {
		w.agents[name] = &config.Agent{Name: name, URL: "u", Model: true}
	}
	for _, a := range agents {
		w.agents[a.Name] = &a
	}
	w.Tracker = New(w.agents, calltest.Name, func(a *config.Agent) call.Key { return calltest.Name("standing", a.Name) })
	return w
}

func memory(agent string) call.Key { return calltest.Name("memory", agent) }

func (w *world) user(name string) call.Caller {
	return call.Caller{Subject: calltest.Name(name), Origin: call.Origin{Token: "token"}}
}

func (w *world) inChain(agent string) call.Caller {
	return call.Caller{Agent: w.agents[agent], Subject: calltest.Name("alice"), Ticket: &call.Ticket{Memory: memory(agent)}}
}

// call sends a message and takes its reply. It returns the message's taint.
func (w *world) call(c call.Caller, target string) sources.Set {
	r := w.Reader(c)
	facts := w.Facts(w.now, append(r.Holders(), memory(target))...)
	taint := w.Of(r, target, nil, facts)
	w.Put(w.Down(c, w.agents[target], call.Task{Memory: memory(target)}, nil, taint, facts, w.now)...)
	marks, _ := w.Up(r, target, memory(target), facts, w.now)
	w.Put(marks...)
	if facts.Err() != nil {
		w.t.Fatal(facts.Err())
	}
	return taint
}

func (w *world) want(c call.Caller, target string, taint sources.Set) {
	w.t.Helper()
	if got := w.call(c, target); got != taint {
		w.t.Fatalf("the call to %s is tainted by %q, want %q", target, got, taint)
	}
}

func TestAStarterIsTaintedForAnHour(t *testing.T) {
	w := newWorld(t)
	w.want(w.user("alice"), "hotels", "")
	w.want(w.user("alice"), "hotels", "")
	w.want(w.user("bob"), "rates", "")
	w.now = w.now.Add(starterLife - time.Second)
	w.want(w.user("alice"), "travel", "hotels")
	w.now = w.now.Add(starterLife)
	w.want(w.user("alice"), "pay", "")
	w.want(w.inChain("travel"), "rates", "hotels") // a memory does not forget
}

func TestTaintPassesUpThroughAProgramWithoutHoldingIt(t *testing.T) {
	w := newWorld(t, config.Agent{Name: "router", URL: "u"})
	w.want(w.inChain("router"), "hotels", "")
	w.want(w.inChain("router"), "pay", "")
	w.want(w.inChain("pay"), "rates", "hotels")
	w.call(w.user("alice"), "router")
	w.want(w.user("alice"), "travel", "hotels pay router")
}

func TestLeavingOffAKeyShedsNothing(t *testing.T) {
	w := newWorld(t, config.Agent{Name: "app", Model: true, Identity: config.Identity{APIKey: "k"}})
	withKey := w.user("alice")
	withKey.Agent = w.agents["app"]
	w.want(withKey, "hotels", "")
	w.want(w.user("alice"), "rates", "hotels")
	w.want(withKey, "pay", "hotels rates")
}

func TestAnAgentThatMayCallAnAnonymousOneIsAlwaysTainted(t *testing.T) {
	w := newWorld(t,
		config.Agent{Name: "wiki", URL: "u", Model: true, Anonymous: true, MayCall: []string{"rates"}},
		config.Agent{Name: "travel", URL: "u", Model: true, MayCall: []string{"wiki", "pay"}},
		config.Agent{Name: "all", URL: "u", Model: true, MayCall: []string{"*"}},
		config.Agent{Name: "sidecar", URL: "u", Model: true, MayCall: []string{"wiki"}, Identity: config.Identity{Listener: "l"}})
	w.want(w.inChain("sidecar"), "hotels", "")
	w.want(w.inChain("all"), "hotels", "rates wiki")
	w.call(w.user("alice"), "travel")
	w.want(w.user("alice"), "pay", "rates travel wiki")
}

func TestAnApprovalFreesItsTargetAndNotItsCaller(t *testing.T) {
	w := newWorld(t)
	travel := w.inChain("travel")
	w.call(travel, "hotels")
	approved := travel
	approved.Approval = &call.Approval{Sources: "hotels"}
	w.call(approved, "pay")
	w.want(w.inChain("pay"), "rates", "")
	w.want(travel, "pay", "hotels")
}

const account = "DE89370400440532013000"

func (w *world) hears(c call.Caller, source, text string) (marks int) {
	h := w.Hear(c, source)
	sanitize.Values(text, h.Value)
	all := h.Marks(w.now)
	w.Put(all...)
	return len(all)
}

func (w *world) says(c call.Caller, text string, taint ...string) string {
	values := w.Values(c.Subject, calltest.Text(text))
	facts := w.Facts(w.now, values.Holders()...)
	w.Put(values.SaidByUser(c, sources.Of(taint...), facts, w.now)...)
	return strings.Join(Labels(values.Derived(sources.Of(taint...), facts)), " ")
}

func TestAValueIsDerivedUnlessTheUserSaidItFirst(t *testing.T) {
	w := newWorld(t)
	alice, bob := w.user("alice"), w.user("bob")
	w.says(bob, "my account is "+account)
	for c, want := range map[*call.Caller]string{&alice: "account:hotels", &bob: ""} {
		w.hears(*c, "hotels", "pay "+account)
		w.says(*c, "did you say "+account+"?")
		if got := w.says(*c, "pay "+strings.ToLower(account), "hotels", "rates"); got != want {
			t.Errorf("derived %q, want %q", got, want)
		}
	}
}

func TestPaddingHidesNoValueAndFillsNoDisk(t *testing.T) {
	w := newWorld(t)
	var padding strings.Builder
	for i := range 3 * maxRead {
		fmt.Fprintf(&padding, "user%d@example.com ", i)
	}
	if n := w.hears(w.user("alice"), "hotels", padding.String()+account); n > maxKept+2 {
		t.Errorf("one reply stored %d marks", n)
	}
	if got := w.says(w.user("alice"), account, "hotels"); got != "account:hotels" {
		t.Errorf("past a reply's bound: %q", got)
	}
	w.hears(w.user("bob"), "hotels", account)
	if got := w.says(w.user("bob"), padding.String()+account, "hotels"); got == "" {
		t.Error("past a request's bound, nothing is derived")
	}
}

// Each call sees the marks as they were some calls ago, as one does that races others or streams for long.
func TestCallsThatRaceLoseNoSourceAndSettleOnOneMark(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		w, want := newWorld(t), sources.Set("")
		r := w.Reader(w.inChain("travel"))
		var views []*call.Facts
		read := func(source string, facts *call.Facts) {
			marks, _ := w.Up(r, source, facts.Fresh, facts, w.now)
			marks, _ = facts.Unstored(marks)
			w.Put(marks...)
			want = want.Union(sources.Set(source))
		}
		for range 100 {
			views = append(views, w.Facts(w.now, r.Holders()...))
			if got := w.Of(r, "pay", nil, views[len(views)-1]); got != want {
				t.Fatalf("the taint is %q, want %q", got, want)
			}
			read(fmt.Sprint("mail/tool-", rng.IntN(40)), views[max(0, len(views)-1-rng.IntN(5))])
		}
		read("mail/tool-0", w.Facts(w.now, r.Holders()...))
		if marks := w.Marks[*r.Memory]; len(marks) != 1 {
			t.Fatalf("%d marks are left", len(marks))
		}
	}
}

func TestReadingManySourcesDoesNotLengthenTheHour(t *testing.T) {
	w := newWorld(t)
	r := w.Reader(w.user("alice"))
	for i := range 100 {
		facts := w.Facts(w.now, r.Holders()...)
		marks, _ := w.Up(r, fmt.Sprint("mail/tool-", i), facts.Fresh, facts, w.now)
		marks, _ = facts.Unstored(marks)
		w.Put(marks...)
	}
	w.now = w.now.Add(starterLife + call.Slack)
	w.want(w.user("alice"), "pay", "")
}
