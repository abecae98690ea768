package sessions

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/internal/store"
)

// replicas are two Books on one store and one clock, and the server that they open links at.
type replicas struct {
	t     *testing.T
	store *store.Store
	books [2]*Book
	ahead atomic.Int64 // of the real time

	mu            sync.Mutex
	opened, ended []string
}

func newReplicas(t *testing.T) *replicas {
	s, err := store.Open(t.Context(), store.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	r, start := &replicas{t: t, store: s}, time.Now()
	for i := range r.books {
		r.books[i] = New(s, func() time.Time { return start.Add(time.Duration(r.ahead.Load())) })
		r.books[i].Set(config.DefaultLimits(), func(_ context.Context, link *mcp.Link) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.ended = append(r.ended, link.ID)
		})
	}
	return r
}

func (r *replicas) link(b *Book, name string) (*mcp.Link, func()) {
	link, done, err := b.Link(r.t.Context(), name, nil, func() (*mcp.Link, error) {
		id := rand.Text()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.opened = append(r.opened, id)
		return &mcp.Link{Name: name, ID: id, Opening: id}, nil
	})
	if err != nil {
		r.t.Error(err)
	}
	return link, done
}

func TestCallsThatComeTogetherShareOneLink(t *testing.T) {
	r := newReplicas(t)
	var calls sync.WaitGroup
	ids := make([]string, 16)
	for i := range ids {
		calls.Go(func() {
			link, _ := r.link(r.books[i%2], "session/alice")
			ids[i] = link.ID
		})
	}
	calls.Wait()
	if len(slices.Compact(ids)) != 1 || len(r.opened) != len(r.ended)+1 || slices.Contains(r.ended, ids[0]) {
		t.Errorf("the calls used %v; %v were opened, and %v ended", ids, r.opened, r.ended)
	}
}

func TestOnlyALinkThatIsIdleEverywhereEnds(t *testing.T) {
	r := newReplicas(t)
	idle, done := r.link(r.books[0], "session/idle")
	done()
	r.link(r.books[0], "session/streaming")
	for range 24 {
		r.ahead.Add(int64(5 * time.Minute))
		_, done := r.link(r.books[0], "session/calling")
		done()
		r.books[1].Sweep(t.Context())
		r.books[0].Sweep(t.Context())
	}
	if len(r.opened) != 3 || !slices.Equal(r.ended, []string{idle.ID}) {
		t.Errorf("%v were opened, and %v ended", r.opened, r.ended)
	}
}

func TestACallInASessionNeedsNoTripToTheStore(t *testing.T) {
	r := newReplicas(t)
	b, s := r.books[0], &mcp.Session{ID: call.Key{1}, Params: []byte("{}")}
	if err := b.OpenSession(t.Context(), s); err != nil {
		t.Fatal(err)
	}
	use := func() error {
		r.link(b, s.ID.Hex()+"/alice")
		_, err := b.Session(t.Context(), s.ID, false)
		return err
	}
	if err := use(); err != nil {
		t.Fatal(err)
	}
	r.store.Close()
	if err := use(); err != nil {
		t.Errorf("with the store closed: %v", err)
	}
}

func TestAnotherReplicaSoonLearnsThatASessionHasEnded(t *testing.T) {
	r := newReplicas(t)
	s := &mcp.Session{ID: call.Key{1}, Params: []byte("{}")}
	known := func() bool {
		found, err := r.books[1].Session(t.Context(), s.ID, false)
		if err != nil {
			t.Fatal(err)
		}
		return found != nil
	}
	if err := r.books[0].OpenSession(t.Context(), s); err != nil || !known() {
		t.Fatal("the session is not known:", err)
	}
	err := r.books[0].EndSession(t.Context(), s.ID)
	r.ahead.Add(int64(maxStale))
	if err != nil || known() {
		t.Fatal("the session is still known:", err)
	}
}
