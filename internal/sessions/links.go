package sessions

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	// A link's document is due when it has been idle for too long.
	linkKind = "mcp-link"
	// endWait bounds the wait for servers to hear that links are over. Those that are left are ended when they fall idle.
	endWait = 5 * time.Second
)

// A cachedLink needs the Book's lock, but for opening.
type cachedLink struct {
	// opening is held while the link is read or opened, so that calls which come together share one.
	opening *semaphore.Weighted
	link    *mcp.Link
	read    time.Time
	users   int
}

// pace is how often links are looked after, and how long one is cached.
func (b *Book) pace() time.Duration { return min(maxStale, b.limits.SessionIdle/8) }

// Link implements mcp.Memory.
func (b *Book) Link(ctx context.Context, name string, gone *mcp.Link, open func() (*mcp.Link, error)) (*mcp.Link, func(), error) {
	b.mu.Lock()
	c := b.links[name]
	if c == nil {
		c = &cachedLink{opening: semaphore.NewWeighted(1)}
		b.links[name] = c
	}
	c.users++
	b.mu.Unlock()
	done := func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		c.users--
	}
	if link := b.cached(c, gone); link != nil {
		return link, done, nil
	}
	link, err := b.fetch(ctx, c, name, gone, open)
	if err != nil {
		done()
		return nil, nil, err
	}
	return link, done, nil
}

func same(a, b *mcp.Link) bool { return a != nil && b != nil && a.Opening == b.Opening }

func (b *Book) cached(c *cachedLink, gone *mcp.Link) *mcp.Link {
	b.mu.Lock()
	defer b.mu.Unlock()
	if same(c.link, gone) || b.now().Sub(c.read) >= b.pace() {
		return nil
	}
	return c.link
}

func (b *Book) fetch(ctx context.Context, c *cachedLink, name string, gone *mcp.Link, open func() (*mcp.Link, error)) (*mcp.Link, error) {
	if err := c.opening.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.opening.Release(1)
	if link := b.cached(c, gone); link != nil {
		return link, nil
	}
	link, err := b.readOrOpen(ctx, name, gone, open)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !same(c.link, link) {
		c.link = link
	}
	c.read = b.now()
	return c.link, nil
}

func (b *Book) readOrOpen(ctx context.Context, name string, gone *mcp.Link, open func() (*mcp.Link, error)) (*mcp.Link, error) {
	var opened *mcp.Link
	for {
		stored, doc, err := get[mcp.Link](ctx, b.store, linkKind, name)
		if err != nil {
			return nil, err
		}
		if stored != nil && !same(stored, gone) {
			if _, endLink := b.settings(); opened != nil && opened.ID != stored.ID { // another replica was first
				endLink(ctx, opened)
			}
			b.renew(ctx, doc)
			return stored, nil
		}
		if opened == nil {
			opened, err = open()
			if err != nil {
				return nil, err
			}
		}
		switch err := put(context.WithoutCancel(ctx), b.store, b.extended(doc), opened); {
		case err == nil:
			return opened, nil
		case !errors.Is(err, store.ErrConflict):
			return nil, call.ErrCheck.Because(err)
		}
	}
}

// extended gives a link half as long again as it may be idle, so that it is renewed only now and then.
func (b *Book) extended(doc store.Doc) store.Doc {
	limits, _ := b.settings()
	doc.Due = b.now().Add(limits.SessionIdle + limits.SessionIdle/2)
	doc.Expires = doc.Due.Add(Life)
	return doc
}

func (b *Book) renew(ctx context.Context, doc store.Doc) {
	if limits, _ := b.settings(); doc.Due.Sub(b.now()) < limits.SessionIdle+limits.SessionIdle/4 {
		_ = b.store.Put(ctx, b.extended(doc)) // another replica has just renewed it, or the next try will
	}
}

// Run looks after the links until ctx ends.
func (b *Book) Run(ctx context.Context) {
	for {
		b.mu.Lock()
		pace := b.pace()
		b.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pace):
			b.Sweep(ctx)
		}
	}
}

// Sweep renews the links that are in use here, and ends those that are idle everywhere. A failure is left to the next sweep.
func (b *Book) Sweep(ctx context.Context) {
	now := b.now()
	var inUse []string
	b.mu.Lock()
	maps.DeleteFunc(b.sessions, func(_ call.Key, s cachedSession) bool { return now.Sub(s.read) > maxStale })
	for name, c := range b.links {
		switch unread := now.Sub(c.read); {
		case c.users == 0 && unread > maxStale:
			delete(b.links, name)
		case c.users > 0 && unread > b.limits.SessionIdle/4: // a stream, or a long call
			inUse = append(inUse, name)
		}
	}
	b.mu.Unlock()
	for _, name := range inUse {
		if doc, err := b.store.Get(ctx, linkKind, name); err == nil {
			b.renew(ctx, doc)
		}
	}
	const batch = 256
	_ = b.endLinks(ctx, store.DocFilter{DueBy: now, Limit: batch})
}

func (b *Book) endLinks(ctx context.Context, which store.DocFilter) error {
	which.Kind = linkKind
	docs, err := b.store.Docs(ctx, which)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endWait)
	defer cancel()
	_, endLink := b.settings()
	var ends errgroup.Group
	ends.SetLimit(16)
	for _, doc := range docs {
		ends.Go(func() error {
			link := new(mcp.Link)
			if err := json.Unmarshal(doc.Value, link); err != nil {
				return err
			}
			doc.Value, doc.Expires = nil, time.Unix(1, 0)
			if ctx.Err() == nil && b.store.Put(ctx, doc) == nil { // or else it has just been used, or another replica is ending it
				b.uncache(link.Name)
				endLink(ctx, link)
			}
			return nil
		})
	}
	return ends.Wait()
}

func (b *Book) uncache(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c := b.links[name]; c != nil {
		c.link = nil
	}
}
