// Package storetest fills a store with made-up traffic, for benchmarks.
package storetest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
)

// Start is the time of call 0. A million calls, 50 ms apart, end within the last day.
var Start = time.Now().Add(-15 * time.Hour).Truncate(time.Millisecond)

var (
	digest = strings.Repeat("5f3c9a1e", 8)
	scopes = []string{"expense:submit", "hotels:search", "payments:send", "travel:plan"}
	route  = []string{"", "travel", "expense", "payments"}
)

func scramble(kind string, i int) [32]byte { return sha256.Sum256(fmt.Append(nil, kind, i)) }

func callID(i int) string {
	sum := scramble("call", i)
	return fmt.Sprintf("%011x%x", Start.UnixMilli()+50*int64(i), sum[:7])[:24]
}

// Call returns the final record of call i. Each three calls are a chain, travel
// to expense to payments, for one of 1,000 subjects, "user0" and so on. About
// one call in 300 is denied, and as many are held.
func Call(i int) *audit.Record {
	hop, id := i%3, scramble("task", i)
	r := &audit.Record{
		Call: callID(i), Chain: callID(i - hop), Time: Start.Add(time.Duration(i) * 50 * time.Millisecond),
		Subject: fmt.Sprint("user", i/3%1000), Issuer: "https://id.example.com", Caller: route[hop], Agent: route[hop+1],
		Kind: audit.KindCall, Protocol: "a2a", Operation: "SendMessage", Decision: audit.Allow, ScopesHeld: scopes[:4-hop], ScopesGranted: scopes[:3-hop], ScopesOffered: scopes[:3-hop],
		Task: fmt.Sprintf("%x", id[:16]), Context: fmt.Sprintf("%x", id[16:]), State: "completed", Status: 200, DurationMS: float64(i%9000) / 7,
		Policy: digest, Card: digest, Binding: "JSONRPC", Credential: "minted", Path: route[1 : hop+1], Gained: route[hop+1 : hop+2],
	}
	if hop > 0 {
		r.Parent = callID(i - 1)
	}
	switch {
	case hop == 2 && i/3%101 == 7:
		r.Decision, r.Reason, r.Status, r.ScopesGranted, r.Task, r.Context, r.State = audit.Deny, "policy_denied", 403, nil, "", "", ""
	case hop == 2 && i/3%101 == 8:
		r.Decision, r.State, r.Taint = audit.Hold, "auth-required", []string{"hotels"}
	}
	return r
}

// Changes returns what the proxy commits for call i, before and after it is forwarded.
func Changes(i int) (before, after store.Change) {
	r := Call(i)
	after.Record = r
	if r.Decision != audit.Allow {
		return before, after
	}
	first := *r
	first.Task, first.Context, first.State, first.Status, first.DurationMS, first.Gained = "", "", "", 0, 0, nil
	owner, memory := sha256.Sum256([]byte(r.Subject+r.Agent)), scramble("memory", i)
	after.Tasks = []call.Task{{
		Agent: r.Agent, ID: r.Task, Owner: call.Key(owner[:]), Context: r.Context, Memory: call.Key(memory[:]), Handle: call.Key(memory[:]),
		Chain: r.Chain, State: r.State, Ended: true, Updated: r.Time, Claim: call.Take, NewContext: true,
	}}
	return store.Change{Record: &first}, after
}

// Fill records calls 0 to n-1 from 32 callers, without their tasks, and signs
// them. The store must have a signer.
func Fill(t testing.TB, s *store.Store, n int) {
	t.Helper()
	ctx := context.Background()
	err := Run(32, n, func(i int) error {
		before, after := Changes(i)
		return errors.Join(s.Commit(ctx, before), s.Commit(ctx, store.Change{Record: after.Record}))
	})
	if err = errors.Join(err, s.Checkpoint(ctx)); err != nil {
		t.Fatal(err)
	}
}

// Run calls do for 0 to n-1, from a number of goroutines.
func Run(callers, n int, do func(i int) error) error {
	var next atomic.Int64
	var g errgroup.Group
	for range callers {
		g.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return g.Wait()
}
