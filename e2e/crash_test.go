package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/internal/pgtest"
)

// HOPGUARD_CRASH_ROUNDS says how many times the proxy is killed under load.
func TestCrashLosesNothing(t *testing.T) {
	t.Parallel()
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("HOPGUARD_CRASH_ROUNDS"), "3"))
	if err != nil {
		t.Fatal(err)
	}
	t.Run("sqlite", func(t *testing.T) { crashRounds(t, rounds, "") })
	t.Run("postgres", func(t *testing.T) {
		crashRounds(t, rounds, "database: "+pgtest.URL(t)+"\nsecret: a-secret-that-outlives-every-crash\n")
	})
}

// A crashTask is a task whose id reached its caller.
type crashTask struct {
	user     int
	id, call string
}

func crashRounds(t *testing.T, rounds int, database string) {
	t.Parallel()
	agent := harness.NewMock(t)
	agent.Handle(func(c *harness.Call) {
		if c.Method == "GetTask" {
			c.Result(`{"id":` + harness.Quote(c.TaskID) + `,"status":{"state":"TASK_STATE_WORKING"}}`)
		} else {
			c.Task("working", "on it")
		}
	})
	p := harness.Start(t, database+`
		limits: {rate: off}
		agents: {travel: {url: `+agent.URL+`}}
	`)
	users := []harness.Caller{p.As("user0", "travel"), p.As("user1", "travel")}

	var mu sync.Mutex
	var tasks []crashTask
	rng := rand.New(rand.NewPCG(8, 9))
	for round := range rounds {
		var load sync.WaitGroup
		var answered atomic.Int64
		enough, busy := int64(20+rng.IntN(100)), make(chan struct{})
		for worker := range 16 {
			load.Go(func() {
				for n := 0; ; n++ {
					// The trace id is what both the agent and the record see of a call.
					trace := fmt.Sprintf("00-1%07x%08x%016x-00f067aa0ba902b7-01", round, worker, n)
					r := users[worker%2].With("Traceparent", trace).Send("hi")
					if !r.Succeeded() {
						return
					}
					mu.Lock()
					tasks = append(tasks, crashTask{worker % 2, r.TaskID, r.Call})
					mu.Unlock()
					if answered.Add(1) == enough {
						close(busy)
					}
				}
			})
		}
		select {
		case <-busy:
		case <-time.After(time.Minute):
			t.Fatalf("round %d: only %d calls were answered", round, answered.Load())
		}
		time.Sleep(time.Duration(rng.IntN(3000)) * time.Microsecond) // so as not to fall just after a commit
		p.Kill()
		load.Wait()
		p.Start()
	}

	byTrace, byCall := map[string]harness.Record{}, map[string]harness.Record{}
	unfinished := 0
	for _, r := range p.Audit() {
		byTrace[r.Raw.Str("trace")], byCall[r.Call] = r, r
		if r.Status == 0 {
			unfinished++
		}
	}
	seen := agent.Calls()
	for _, c := range seen {
		if trace := c.Header.Get("Traceparent"); len(trace) != 55 || byTrace[trace[3:35]].Decision != "allow" {
			t.Fatalf("the agent saw a call that has no record: traceparent %q", trace)
		}
	}
	var checks sync.WaitGroup
	for worker := range 16 {
		checks.Go(func() {
			for i := worker; i < len(tasks) && !t.Failed(); i += 16 {
				task := tasks[i]
				if r := byCall[task.call]; r.Status != 200 || r.Task != task.id {
					t.Errorf("the outcome of call %s was lost: %+v", task.call, r)
				}
				if r := users[task.user].Get(task.id); !r.Succeeded() {
					t.Errorf("task %s lost its owner: %v", task.id, r)
				}
				if r := users[1-task.user].Get(task.id); r.Reason != "not_found" {
					t.Errorf("task %s answered another user: %v", task.id, r)
				}
			}
		})
	}
	checks.Wait()
	p.Run("audit", "verify")
	p.Signal(syscall.SIGTERM) // which signs what the killed ones left
	p.Wait()
	p.Write("process.log", p.Log())
	t.Logf("%d kills; the agent saw %d calls, %d were answered, %d were cut short\n%s",
		rounds, len(seen), len(tasks), unfinished, p.Run("audit", "verify", "--checkpoint", "process.log"))
}
