package targets

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	pinKind = "card"
	// changedGroup is the store group of the pins that were written more than once.
	// Only those are polled, so that agents whose cards never change cost nothing.
	changedGroup = "changed"

	// FetchTimeout bounds the fetching of a card and its keys.
	FetchTimeout = 10 * time.Second
)

// A pin is what the store remembers of one agent's card.
type pin struct {
	Accepted *sighting `json:"accepted"`
	// Proposed is a changed card that waits for the operator. Its stored name is that of format 1.
	Proposed *sighting `json:"held,omitempty"`
	// Signed is set once any version was signed. Whoever can replace a card could
	// otherwise get round its signature by leaving it out.
	Signed bool `json:"signed"`
	// Shown is the digest that `card diff` last showed.
	Shown string `json:"shown,omitempty"`

	// Server is set in the pin of an MCP server.
	Server *serverFacts `json:"server,omitempty"`

	version int64
}

// A sighting is a card as the agent served it. It is verified again each time
// that it is read, since the configuration may have changed.
type sighting struct {
	Raw    []byte `json:"raw"`
	Key    []byte `json:"key,omitempty"`
	Digest string `json:"digest"`
	// AcceptedBy is empty if it needed no operator.
	AcceptedBy string `json:"accepted_by,omitempty"`
}

// changesTo compares a card with s, which need not pass today's configuration.
func (s *sighting) changesTo(card *cardverify.Card) ([]cardverify.Change, error) {
	source, err := cardverify.NewSource("", cardverify.Options{MaxSize: int64(len(s.Raw))})
	if err != nil {
		return nil, err
	}
	before, err := source.Reverify(s.Raw, s.Key)
	if err != nil {
		return nil, err
	}
	return cardverify.Diff(before, card), nil
}

// Refresh fetches the card. The first is pinned. A later change waits for the
// operator, unless it is harmless. Status tells the outcome.
func (a *Agent) Refresh(ctx context.Context) {
	// The pin is read first, so that the accepted card is served even if the fetch hangs.
	err := a.update(ctx, nil, nil)
	if err == nil {
		err = a.fetch(ctx)
	}
	if ctx.Err() != nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.adopt(a.state.Load().pin, attempt{time.Now(), err})
}

func (a *Agent) fetch(ctx context.Context) error {
	if a.MCP != nil {
		return a.fetchTools(ctx)
	}
	fetching, cancel := context.WithTimeout(ctx, FetchTimeout)
	defer cancel()
	raw, err := a.Source.Fetch(fetching)
	if err != nil {
		return err
	}
	card, err := a.Source.Verify(fetching, raw)
	if err != nil {
		return err
	}
	seen := &sighting{Raw: raw, Digest: card.Digest()}
	if card.Signature != nil {
		seen.Key = card.Signature.Key
	}
	return a.update(ctx, nil, func(p *pin) error {
		p.Signed = p.Signed || card.Signature != nil
		switch {
		case p.Accepted == nil:
			p.Accepted = seen
			return a.acceptable(*p, card)
		case p.Accepted.Digest == seen.Digest && (card.Signature != nil || !p.Signed):
			// Shown is kept. Otherwise an agent could withdraw the change that the
			// operator has read, and have another accepted in its place.
			p.Proposed = nil
			return nil
		}
		changes, err := p.Accepted.changesTo(card)
		switch {
		case err == nil && cardverify.Harmless(changes) && a.acceptable(*p, card) == nil:
			p.Accepted, p.Proposed = seen, nil
		case p.Proposed == nil || p.Proposed.Digest != seen.Digest:
			p.Proposed = seen
		}
		return nil
	})
}

var errUnsigned = errors.New("signature: the card was once signed, and now is not")

// acceptable makes the checks that depend on more than the card.
func (a *Agent) acceptable(p pin, card *cardverify.Card) error {
	if p.Signed && card.Signature == nil {
		return fmt.Errorf("%w; if that is meant, run 'hopguard card accept %s --unsigned'", errUnsigned, a.Name)
	}
	return a.checkIssuers(card)
}

// ErrNothingProposed is the answer to accepting a card that has not changed.
var ErrNothingProposed = errors.New("no change is waiting")

// An Acceptance is an operator's decision to take a proposed change.
type Acceptance struct {
	// Digest is the Status.Proposed that the operator saw. Empty stands for the one
	// given to MarkShown or, failing that, for whichever is proposed.
	Digest string
	// Unsigned lets a card that was signed go without a signature.
	Unsigned bool
	By       string
}

// Accept puts the proposed card in force, and records who did.
func (a *Agent) Accept(ctx context.Context, d Acceptance) error {
	record, accept := a.acceptance(d)
	return a.update(ctx, record, accept)
}

// acceptance returns the edit that takes a pin's proposed change, and its record, which the edit completes.
func (a *Agent) acceptance(d Acceptance) (*audit.Record, func(*pin) error) {
	now := time.Now()
	record := &audit.Record{Call: audit.NewID(now), Time: now, Agent: a.Name, Kind: audit.KindAction, Operation: "AcceptCard", Decision: audit.Allow, DecidedBy: d.By}
	record.Chain = record.Call
	return record, func(p *pin) error {
		if p.Proposed == nil {
			return ErrNothingProposed
		}
		// Without this, an agent could show the operator one change and have another accepted.
		if d.Digest != "" && d.Digest != p.Proposed.Digest || d.Digest == "" && p.Shown != "" && p.Shown != p.Proposed.Digest {
			return fmt.Errorf("the card has changed again since it was shown; see `hopguard card diff %s`", a.Name)
		}
		record.Card = p.Proposed.Digest
		accepted := *p.Proposed
		accepted.AcceptedBy = d.By
		p.Accepted, p.Proposed, p.Shown = &accepted, nil, ""
		if a.MCP != nil {
			return a.checkTools(*p)
		}
		card, err := a.Source.Reverify(p.Accepted.Raw, p.Accepted.Key)
		if err != nil {
			return err
		}
		if d.Unsigned {
			p.Signed = card.Signature != nil
		}
		return a.acceptable(*p, card)
	}
}

// RefreshForAccept is Refresh, but a later Accept takes only the change that was
// waiting before it. That is the one which the log announced to the operator, and
// the agent could answer this fetch with another.
func (a *Agent) RefreshForAccept(ctx context.Context) error {
	err := a.update(ctx, nil, func(p *pin) error {
		if p.Shown == "" && p.Proposed != nil {
			p.Shown = p.Proposed.Digest
		}
		return nil
	})
	if err == nil {
		a.Refresh(ctx)
	}
	return err
}

// MarkShown notes which proposed card the operator has read.
func (a *Agent) MarkShown(ctx context.Context, digest string) error {
	return a.update(ctx, nil, func(p *pin) error {
		p.Shown = digest
		return nil
	})
}

// update reads the pin, stores what edit makes of it, and puts that in force.
// With no edit it only reads.
func (a *Agent) update(ctx context.Context, record *audit.Record, edit func(*pin) error) error {
	if a.URL == "" {
		return fmt.Errorf("%s has no url, and so no card", a.Name)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.set.pinning <- struct{}{}
	defer func() { <-a.set.pinning }()
	for {
		stored, err := a.readPin(ctx)
		if err != nil {
			return fmt.Errorf("reading the pinned card: %w", err)
		}
		if edit == nil {
			return nil
		}
		edited := stored
		if err := edit(&edited); err != nil || edited == stored {
			return err
		}
		switch err := a.writePin(ctx, edited, record); {
		case err == nil:
			edit = nil // the next round only reads it back, and puts it in force
		case !errors.Is(err, store.ErrConflict):
			return fmt.Errorf("pinning the card: %w", err)
		}
	}
}

func (a *Agent) readPin(ctx context.Context) (pin, error) {
	current := a.state.Load()
	doc, err := a.set.store.Get(ctx, pinKind, a.pinKey)
	if errors.Is(err, store.ErrNotFound) {
		return pin{}, nil
	}
	if err != nil || doc.Version == current.pin.version {
		return current.pin, err
	}
	p := pin{version: doc.Version}
	if err := json.Unmarshal(doc.Value, &p); err != nil {
		return p, err
	}
	a.adopt(p, current.fetch)
	return p, nil
}

func (a *Agent) pinDoc(p pin) (store.Doc, error) {
	value, err := json.Marshal(p)
	doc := store.Doc{Kind: pinKind, Key: a.pinKey, Value: value, Version: p.version}
	if p.version != 0 {
		doc.Group = changedGroup
	}
	return doc, err
}

func (a *Agent) writePin(ctx context.Context, p pin, record *audit.Record) error {
	doc, err := a.pinDoc(p)
	if err != nil {
		return err
	}
	if record == nil {
		return a.set.store.Put(ctx, doc)
	}
	return a.set.store.Put(ctx, doc, record)
}
