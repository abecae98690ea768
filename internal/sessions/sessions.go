// Package sessions keeps what MCP needs to outlast a restart and to be known to
// every replica: callers' sessions, each user's links to servers, and tasks.
// It implements mcp.Memory.
package sessions

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	// A session's document is in its owner's group, and Due says when it was last used.
	sessionKind = "mcp-session"
	taskKind    = "mcp-task"
	roundKind   = "mcp-round"

	// Life is how long a session, or a task, is kept unused. It is long, because
	// some clients never open another session when theirs has ended.
	Life = 30 * 24 * time.Hour
	// renewAfter spares the store a write for each call.
	renewAfter = 10 * time.Minute
	// maxStale bounds how long a replica goes on without reading what another has stored.
	maxStale = 10 * time.Second
)

// A Book is the sessions in one store. It caches them, so that most calls need no trip there. One outlives reloads.
type Book struct {
	store *store.Store
	now   func() time.Time

	mu       sync.Mutex
	limits   config.Limits
	endLink  func(context.Context, *mcp.Link)
	sessions map[call.Key]cachedSession
	links    map[string]*cachedLink
}

type cachedSession struct {
	*mcp.Session
	read time.Time
}

// New returns a Book. Set must be called before it is used.
func New(s *store.Store, now func() time.Time) *Book {
	return &Book{store: s, now: now, sessions: map[call.Key]cachedSession{}, links: map[string]*cachedLink{}}
}

// Set puts limits in force. endLink tells a server that a link is over.
func (b *Book) Set(limits config.Limits, endLink func(context.Context, *mcp.Link)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limits, b.endLink = limits, endLink
}

func (b *Book) settings() (config.Limits, func(context.Context, *mcp.Link)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limits, b.endLink
}

// get returns nil if there is no such document.
func get[T any](ctx context.Context, s *store.Store, kind, key string) (*T, store.Doc, error) {
	doc, err := s.Get(ctx, kind, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, store.Doc{Kind: kind, Key: key}, nil
	}
	if err != nil {
		return nil, doc, call.ErrCheck.Because(err)
	}
	value := new(T)
	return value, doc, json.Unmarshal(doc.Value, value)
}

func put[T any](ctx context.Context, s *store.Store, doc store.Doc, value *T) (err error) {
	doc.Value, err = json.Marshal(value)
	if err != nil {
		return err
	}
	return s.Put(ctx, doc)
}

// OpenSession ends those of the owner's sessions that have been unused for longest, if it has too many.
// To refuse would lock out a client that never ends its sessions.
func (b *Book) OpenSession(ctx context.Context, s *mcp.Session) error {
	limits, _ := b.settings()
	open, err := b.store.Docs(ctx, store.DocFilter{Kind: sessionKind, Group: s.Owner.Hex(), DueBy: call.ForGood, KeysOnly: true})
	if err != nil {
		return err
	}
	for _, doc := range open[:max(0, len(open)+1-limits.Sessions)] {
		if err := b.end(ctx, doc.Key); err != nil {
			return err
		}
	}
	return b.putSession(ctx, store.Doc{Kind: sessionKind, Key: s.ID.Hex()}, s)
}

func (b *Book) putSession(ctx context.Context, doc store.Doc, s *mcp.Session) error {
	now := b.now()
	doc.Group, doc.Due, doc.Expires = s.Owner.Hex(), now, now.Add(Life)
	return put(ctx, b.store, doc, s)
}

// Session implements mcp.Memory.
func (b *Book) Session(ctx context.Context, id call.Key, fresh bool) (*mcp.Session, error) {
	now := b.now()
	b.mu.Lock()
	cached := b.sessions[id]
	b.mu.Unlock()
	if !fresh && now.Sub(cached.read) < maxStale {
		return cached.Session, nil
	}
	s, doc, err := get[mcp.Session](ctx, b.store, sessionKind, id.Hex())
	if err != nil {
		return nil, err
	}
	if s != nil && now.Sub(doc.Due) > renewAfter {
		_ = b.putSession(ctx, doc, s) // another call has just renewed it, or the next one will
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if s == nil {
		delete(b.sessions, id)
	} else {
		b.sessions[id] = cachedSession{s, now}
	}
	return s, nil
}

// SetLevel implements mcp.Memory.
func (b *Book) SetLevel(ctx context.Context, id call.Key, level string) error {
	defer b.forget(id.Hex())
	for {
		s, doc, err := get[mcp.Session](ctx, b.store, sessionKind, id.Hex())
		if err != nil || s == nil {
			return err
		}
		s.Level = level
		if err := b.putSession(ctx, doc, s); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (b *Book) forget(key string) {
	id, _ := call.ParseKey(key)
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.sessions, id)
}

// EndSession implements mcp.Memory.
func (b *Book) EndSession(ctx context.Context, id call.Key) error { return b.end(ctx, id.Hex()) }

func (b *Book) end(ctx context.Context, key string) error {
	if err := b.store.Delete(ctx, sessionKind, key); err != nil {
		return err
	}
	b.forget(key)
	return b.endLinks(ctx, store.DocFilter{Prefix: key + "/"})
}

// Task implements mcp.Memory.
func (b *Book) Task(ctx context.Context, id call.Key) (*mcp.Task, error) {
	task, _, err := get[mcp.Task](ctx, b.store, taskKind, id.Hex())
	return task, err
}

// PutTask replaces any task of that id. A server that has restarted may count from 1
// again, and whoever had the id before must not read the new task.
func (b *Book) PutTask(ctx context.Context, id call.Key, task mcp.Task) error {
	for {
		_, doc, err := get[mcp.Task](ctx, b.store, taskKind, id.Hex())
		if err != nil {
			return err
		}
		doc.Expires = b.now().Add(Life)
		if err := put(ctx, b.store, doc, &task); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// Spend implements mcp.Memory.
func (b *Book) Spend(ctx context.Context, id call.Key, until time.Time) (bool, error) {
	err := b.store.Put(ctx, store.Doc{Kind: roundKind, Key: id.Hex(), Expires: until})
	if errors.Is(err, store.ErrConflict) {
		return false, nil
	}
	return err == nil, err
}
