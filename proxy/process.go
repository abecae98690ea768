package proxy

import (
	"context"
	"sync"

	"github.com/hopguard/hopguard/internal/limits"
)

// A Process is what the proxies of one process share across reloads.
type Process struct {
	Limits *limits.Limits
	// calls ends when a shutdown stops waiting for calls. One that outlives its caller ends then.
	calls context.Context

	mu       sync.Mutex
	sending  map[string]bool // the holds that this process is busy with
	draining bool
	sends    sync.WaitGroup
}

// NewProcess returns a Process whose calls all end with ctx.
func NewProcess(calls context.Context) *Process {
	return &Process{Limits: limits.New(), calls: calls, sending: map[string]bool{}}
}

// attend runs work on a hold, unless that is already being done or the process is ending.
func (p *Process) attend(hold string, work func(context.Context)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.draining || p.sending[hold] {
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
	p.draining = true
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
