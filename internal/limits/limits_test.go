package limits

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
)

const mib = 1 << 20

func with(change func(*config.Limits)) *Limits {
	l, limit := New(), config.DefaultLimits()
	change(&limit)
	l.Set(limit)
	return l
}

func TestRetryAfterSaysWhenTheRateAllows(t *testing.T) {
	l, now := with(func(c *config.Limits) { c.Rate, c.Burst = 2.0/60, 2 }), time.Now()
	for range 2 {
		if _, err := l.Enter(call.Key{}, now); err != nil {
			t.Fatal(err)
		}
	}
	_, err := l.Enter(call.Key{}, now.Add(10*time.Second))
	wait := call.AsRefusal(err).RetryAfter
	if wait.Round(time.Second) != 20*time.Second {
		t.Errorf("Retry-After is %v", wait)
	}
	if _, err := l.Enter(call.Key{}, now.Add(10*time.Second+wait+time.Millisecond)); err != nil {
		t.Errorf("after that long: %v", err)
	}
}

func TestRefusalsPastTheRateAreCountedForEachCaller(t *testing.T) {
	l, now := with(func(*config.Limits) {}), time.Now()
	flood, recorded := Refusal{Subject: "mallory", Agent: "a", Reason: call.RateLimited}, 0
	for range 1000 {
		if l.Records(flood, now) {
			recorded++
		}
	}
	if counted := l.TakeCounted()[flood]; recorded != tooFastBurst || counted != 1000-recorded {
		t.Errorf("%d recorded and %d counted", recorded, counted)
	}
	if !l.Records(Refusal{Subject: "alice", Reason: call.RateLimited}, now) || !l.Records(Refusal{}, now) {
		t.Error("one caller's flood hides the others' refusals")
	}
}

func TestRepliesWaitTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := with(func(c *config.Limits) { c.Memory, c.MemoryPerSubject = 12*mib, 3*mib })
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		// start begins to read a reply of 1 MiB, and returns whether it has been given its memory.
		start := func(user byte, target string, size int64) (*Meter, func() bool) {
			m, read := l.Resume(call.Key{user}).Meter(ctx, target, mib, func(bool) {}), make(chan struct{}, 1)
			go func() {
				body, err := m.Read(strings.NewReader(strings.Repeat("x", mib)), size)
				if err == nil {
					_, err = io.Copy(io.Discard, body)
				}
				if err == nil {
					read <- struct{}{}
				}
			}()
			synctest.Wait()
			return m, func() bool { synctest.Wait(); return len(read) == 1 }
		}
		first, firstRead := start(1, "a", mib)
		_, sameUser := start(1, "b", -1)
		_, second := start(2, "a", -1)
		_, sameTarget := start(3, "a", mib)
		_, other := start(4, "b", mib)
		if !firstRead() || sameUser() || !second() || sameTarget() || !other() {
			t.Fatal(firstRead(), sameUser(), second(), sameTarget(), other())
		}
		first.Passed()
		if !sameUser() || !sameTarget() {
			t.Error("a reply still waits for memory that is free")
		}
	})
}

func TestLeavingCallsRunningIsLimited(t *testing.T) {
	l := with(func(c *config.Limits) { c.Streams = 1 })
	left, next := l.Resume(call.Key{}), l.Resume(call.Key{})
	left.Abandon()
	if next.MayAct() == nil {
		t.Error("abandoned calls have no bound")
	}
	left.Leave()
	left.Abandon()
	if err := next.MayAct(); err != nil {
		t.Error(err)
	}
}
