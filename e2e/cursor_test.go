package e2e

import (
	"bufio"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
)

func sortedCalls(records []harness.Record) []string {
	return slices.Sorted(slices.Values(callsOf(records)))
}

func TestCursorGivesEachFinishedCallOnce(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		w := pushStart(t, top+pushAllow+"limits: {refusal_rate: 1/h}\n")
		other := otherReplica(w.Proxy, top)
		var given []harness.Record
		next := func() []string {
			records := w.Audit("--cursor", "siem")
			given = append(given, records...)
			return sortedCalls(records)
		}
		wantNames(t, next())

		task, relay := w.open()
		pushNotify(relay, task, "WORKING", "news").OK(t) // recorded when it comes, and again when it is delivered
		pushAwait(t, w.hook, "news")
		next()
		stream, release := pausedStream(t, w.agent, w.alice)
		w.agent.Handle(nil)
		later := other.Caller("notes", w.alice.Token).Send("hi").OK(t)
		wantNames(t, next(), later.Call)
		release()
		finishes(t, stream)
		wantNames(t, next(), stream.Call)

		for range 5 {
			other.Caller("notes", "").Send("hi")
		}
		other.Signal(syscall.SIGTERM)
		other.Wait()
		other.Start()
		other.Caller("notes", w.alice.Token).Send("hi").OK(t)
		w.Run("revoke", "--subject", "bob")
		next()
		wantNames(t, next())
		wantNames(t, sortedCalls(given), sortedCalls(w.Audit())...)
		if !slices.ContainsFunc(given, func(r harness.Record) bool {
			return r.Raw.Str("count") == "4" && r.Agent == "notes" && r.Reason == "unauthenticated"
		}) {
			t.Error("the counted refusals were not given, with their agent and reason")
		}
	})
}

func TestCursorGivesACallWhoseProxyWasKilled(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "")
	stream, release := pausedStream(t, agent, alice)
	defer release()
	wantNames(t, callsOf(p.Audit("--cursor", "siem")))
	p.Restart()
	wantNames(t, callsOf(p.Audit("--cursor", "siem")), stream.Call)
	wantNames(t, callsOf(p.Audit("--cursor", "siem")))
}

func TestCursorLosesNothingWhenItIsKilled(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		t.Parallel()
		p, _, alice := oneAgentBehind(t, top+"limits: {rate: off}")
		var load sync.WaitGroup
		for _, replica := range []*harness.Proxy{p, otherReplica(p, top), p} {
			load.Go(func() {
				for range 250 {
					replica.Caller("a", alice.Token).Send("hello")
				}
			})
		}
		given := map[string]bool{}
		for round := range 6 {
			follow := p.Command("audit", "list", "--json", "--follow", "--cursor", "siem")
			out := bufio.NewReader(auditMust(follow.StdoutPipe()))
			noError(t, follow.Start())
			alice.Send("hello") // so that there is something to print
			auditMust(out.Peek(1))
			if round == 0 {
				cardsWant(t, cardsFail(t, p, "audit", "list", "--json", "--cursor", "siem"), "is using siem")
			}
			time.Sleep(time.Duration(round*round) * 10 * time.Millisecond) // meanwhile it may block on the full pipe
			noError(t, follow.Process.Kill())
			for line := range strings.Lines(string(auditMust(io.ReadAll(out)))) {
				given[harness.JSON(line).Str("call")] = true
			}
			_ = follow.Wait() // it was killed
		}
		load.Wait()
		for _, r := range p.Audit("--cursor", "siem") {
			given[r.Call] = true
		}
		wantNames(t, slices.Sorted(maps.Keys(given)), sortedCalls(p.Audit())...)
	})
}

func TestCursorOfAnotherLogIsRefused(t *testing.T) {
	t.Parallel()
	var proxies [2]*harness.Proxy
	for i := range proxies {
		p, _, alice := oneAgentBehind(t, "")
		alice.Send("hello").OK(t)
		proxies[i] = p
	}
	proxies[0].Audit("--cursor", "siem")
	cardsWant(t, cardsFail(t, proxies[1], "audit", "list", "--json", "--cursor", filepath.Join(proxies[0].Dir, "siem")), "another store")
	noError(t, os.WriteFile(filepath.Join(proxies[0].Dir, "siem"), []byte("\uFEFF"+proxies[0].Read("siem")+"\r\n"), 0o600))
	wantNames(t, callsOf(proxies[0].Audit("--cursor", "siem")))
}
