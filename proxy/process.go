package proxy

import (
	"context"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/limits"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/internal/sessions"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/targets"
)

// A Process is what the proxies of one process share across reloads.
type Process struct {
	Limits   *limits.Limits
	sessions *sessions.Book
	flights  mcp.Flights
	// calls ends when a shutdown stops waiting for calls. One that outlives its caller ends then.
	calls context.Context
	// draining ends when a shutdown begins.
	draining context.Context
	drain    context.CancelFunc

	mu      sync.Mutex
	sending map[string]bool // the holds that this process is busy with
	sends   sync.WaitGroup
}

// NewProcess returns a Process whose calls all end with ctx.
func NewProcess(calls context.Context, s *store.Store) *Process {
	p := &Process{Limits: limits.New(), sessions: sessions.New(s, time.Now), calls: calls, sending: map[string]bool{}}
	p.draining, p.drain = context.WithCancel(context.Background())
	return p
}

// Set puts a configuration's limits and targets in force.
func (p *Process) Set(limit config.Limits, agents *targets.Set) {
	p.Limits.Set(limit)
	p.sessions.Set(limit, agents.EndLink)
}

// attend runs work on a hold, unless that is already being done or the process is ending.
func (p *Process) attend(hold string, work func(context.Context)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.draining.Err() != nil || p.sending[hold] {
		return
	}
	p.sending[hold] = true
	p.sends.Go(func() {
		work(p.calls)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.sending, hold)
	})
}

// Drain starts to send no more approved requests, and waits for those under way or for ctx.
func (p *Process) Drain(ctx context.Context) {
	p.mu.Lock()
	p.drain()
	p.mu.Unlock()
	done := make(chan struct{})
	go func() {
		p.sends.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
