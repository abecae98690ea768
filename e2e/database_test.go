package e2e

import (
	"net/url"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/internal/pgtest"
)

const databaseSecret = "secret: 0123456789abcdef\n"

// A movableAddress stands for a DNS name or a balancer: new connections go where it
// points, and those that are open stay where they are.
type movableAddress struct{ target atomic.Pointer[string] }

// before points a at a database, and returns the URL that leads through it.
func (a *movableAddress) before(t *testing.T, database string) string {
	u, err := url.Parse(database)
	noError(t, err)
	a.point(u.Host)
	u.Host = new(valve).relay(t, func() string { return *a.target.Load() })
	return u.String()
}

func (a *movableAddress) point(to string) { a.target.Store(&to) }

// unready checks that calls are refused, and that a balancer would be told so.
func unready(t *testing.T, p *harness.Proxy, agent *harness.Agent, caller harness.Caller) {
	t.Helper()
	agent.Reset()
	for range 3 {
		caller.Send("hi").Refused(t, 503, "unavailable")
		if ready := p.AdminGet("/readyz"); ready.Status != 503 {
			t.Errorf("/readyz gave %s while calls are refused", ready)
		}
	}
	agent.NeverReached(t)
}

func TestDatabaseSwitchover(t *testing.T) {
	t.Parallel()
	first := pgtest.New(t)
	var address movableAddress
	p, agent, alice := oneAgentBehind(t, databaseSecret+"database: "+address.before(t, first.URL(t)))
	second := first.Standby(t)
	task := alice.Send("ask").OK(t).TaskID

	first.HandOver(t, second)
	unready(t, p, agent, alice) // the address still leads to the first, which is now a standby
	p.Run("audit", "verify")    // commands that only read can use one

	address.point(second.Address())
	p.WaitReady()
	recovers(t, p, agent, alice, 1)
	alice.Resume(task, "go on").OK(t)
}

// Some managed services demote a primary without closing its connections.
func TestDatabaseThatTurnsReadOnly(t *testing.T) {
	t.Parallel()
	first := pgtest.New(t)
	var address movableAddress
	p, agent, alice := oneAgentBehind(t, databaseSecret+"database: "+address.before(t, first.URL(t)))
	alice.Send("hi").OK(t)

	first.RefuseWrites(t, true)
	harness.Eventually(t, "/readyz notices, with no call to tell it", func() bool { return p.AdminGet("/readyz").Status == 503 })
	unready(t, p, agent, alice)

	second := first.Standby(t)
	second.Promote(t)
	second.RefuseWrites(t, false)
	address.point(second.Address())
	p.WaitReady()
	recovers(t, p, agent, alice, 1)
}

func TestBehindPgBouncer(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, databaseSecret+"database: "+pgtest.Bouncer(t, pgtest.URL(t)))
	replica := p.Replica().Start()
	there, bob := replica.Caller("a", alice.Token), replica.As("bob", "a")

	var calls errgroup.Group
	tasks := make([]*harness.Reply, 16)
	for i := range tasks {
		calls.Go(func() error {
			tasks[i] = []harness.Caller{alice, there}[i%2].Send("ask")
			return tasks[i].Err
		})
	}
	noError(t, calls.Wait())
	for _, task := range tasks {
		bob.Get(task.OK(t).TaskID).Refused(t, 200, "not_found")
		there.Resume(task.TaskID, "go on").OK(t)
	}
	if total := alice.RPC("ListTasks", `{}`).OK(t).Body.Get("result.totalSize"); total != "16" {
		t.Errorf("alice has %s tasks", total)
	}
	p.Run("keys", "rotate")
	agent.Reset()
	recovers(t, p, agent, alice, 32)
}

func TestRetentionDeletesEndedTasks(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "audit: {retention: 1s}")
	ended, waiting := alice.Send("hi").OK(t), alice.Send("ask").OK(t)
	p.Restart() // it prunes a second after it starts
	harness.Eventually(t, "the ended task is gone", func() bool { return alice.Get(ended.TaskID).Reason == "not_found" })

	agent.Reset()
	p.As("bob", "a").Get(ended.TaskID).Refused(t, 200, "not_found")
	agent.NeverReached(t)
	alice.Get(waiting.TaskID).OK(t)
	alice.Send("hi", `"contextId":`+harness.Quote(ended.ContextID)).OK(t)
	if sent := agent.Last(t).ContextID; sent != ended.ContextID {
		t.Errorf("the context went with its task: the agent got %q", sent)
	}
}
