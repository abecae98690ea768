package mcp

import (
	"slices"
	"sync"

	"github.com/hopguard/hopguard/internal/call"
)

// Flights are the requests that this process is working on, so that a caller can
// cancel one by its id. One outlives reloads. The zero value is ready to use.
type Flights struct {
	mu   sync.Mutex
	open map[flightKey][]*flight
}

type flightKey struct {
	session call.Key
	id      string // the caller's, as JSON
}

type flight struct{ cancel func() }

// add reports whether another request has the same id, as some clients allow.
func (f *Flights) add(key flightKey, cancel func()) (twin bool, remove func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == nil {
		f.open = map[flightKey][]*flight{}
	}
	added := &flight{cancel}
	f.open[key] = append(f.open[key], added)
	return len(f.open[key]) > 1, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.open[key] = slices.DeleteFunc(f.open[key], func(other *flight) bool { return other == added })
		if len(f.open[key]) == 0 {
			delete(f.open, key)
		}
	}
}

// cancel reports whether any request has that id. If several have, nothing says which is meant, and all go on.
func (f *Flights) cancel(key flightKey) (known bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.open[key]) == 1 {
		f.open[key][0].cancel()
	}
	return len(f.open[key]) > 0
}
