package commerce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/mandate"
	"github.com/hopguard/hopguard/internal/store"
)

const accountKind = "mandate"

// An account is a document about one link of a mandate.
type account struct {
	// Usage is what has been charged to an open link.
	mandate.Usage

	// Calls has, for each target, the call that brought it a closed link.
	Calls map[string]string `json:"calls,omitzero"`
	// Charged is when that link was charged, and Before when each of its open links had last been used until then.
	Charged time.Time            `json:"charged,omitzero"`
	Before  map[string]time.Time `json:"before,omitzero"`

	version int64 // 0 if it is not stored
	expires time.Time
}

// accounts are by the id of their link.
type accounts map[string]account

// referenceID names an empty account, which says that a checkout under that open link was verified for this purchase.
func referenceID(openLink string, m mandate.Mandate) string {
	return fmt.Sprintf("%q %q %d %q %q", openLink, m.Checkout, m.Amount, m.Currency, m.Payee)
}

// keepUntil allows for a replica whose clock is behind, which would find an expired mandate unused.
func keepUntil(expires time.Time) time.Time {
	if expires.After(call.ForGood) {
		return call.ForGood
	}
	return expires.Add(24 * time.Hour)
}

func (g Guard) read(ctx context.Context, mandates []mandate.Mandate) (accounts, error) {
	all := accounts{}
	for _, one := range mandates {
		all[one.ID] = account{expires: one.Expires}
		for _, a := range one.Allowances {
			all[a.ID] = account{expires: a.Expires}
		}
		for _, link := range slices.Concat(one.OpenLinks, one.References) {
			all[referenceID(link, one)] = account{expires: one.Expires}
		}
	}
	for id, a := range all {
		doc, err := g.Store.Get(ctx, accountKind, g.Name(accountKind, id).Hex())
		if errors.Is(err, store.ErrNotFound) {
			continue
		}
		if err == nil {
			err = json.Unmarshal(doc.Value, &a)
		}
		if err != nil {
			return nil, err
		}
		a.version = doc.Version
		all[id] = a
	}
	return all, nil
}

// charge returns the accounts that change if the call uses its mandates, or else a refusal.
// A purchase is charged once, however many of its parties are shown the mandate.
func (all accounts) charge(u Use, callID string, now time.Time) (accounts, error) {
	changed := accounts{}
	for _, one := range u.fresh {
		closed := all[one.ID]
		if _, used := closed.Calls[u.target]; used {
			return nil, refuse(errors.New("it has been used at " + u.target + " already"))
		}
		if len(closed.Calls) == 0 {
			closed.Charged, closed.Before = now, map[string]time.Time{}
			for _, a := range one.Allowances {
				open := all[a.ID]
				usage, err := a.Spend(open.Usage, one.Amount, now)
				if err != nil {
					return nil, refuse(err)
				}
				closed.Before[a.ID], open.Usage = open.Last, usage
				changed[a.ID] = open
			}
		}
		calls := map[string]string{u.target: callID}
		maps.Copy(calls, closed.Calls)
		closed.Calls = calls
		changed[one.ID] = closed
		for _, link := range one.OpenLinks {
			changed[referenceID(link, one)] = all[referenceID(link, one)]
		}
	}
	return changed, nil
}

// refund is the reverse of charge. It changes nothing unless that very call was charged.
func (all accounts) refund(u Use, callID string) accounts {
	changed := accounts{}
	for _, one := range u.fresh {
		closed := all[one.ID]
		if closed.Calls[u.target] != callID {
			continue
		}
		delete(closed.Calls, u.target)
		changed[one.ID] = closed
		if len(closed.Calls) > 0 { // another party has it, and may have paid
			continue
		}
		for id, before := range closed.Before {
			open, ok := all[id]
			if !ok {
				continue
			}
			open.Uses, open.Spent = open.Uses-1, open.Spent-one.Amount
			if open.Last.Equal(closed.Charged) {
				open.Last = before
			}
			changed[id] = open
		}
	}
	return changed
}

// charge stores the call's record and its charges in one transaction, or else neither.
// If another call has changed an account since it was read, the limits are checked again.
func (g Guard) charge(ctx context.Context, u Use, record *audit.Record) error {
	for all := u.accounts; ; {
		changed, err := all.charge(u, record.Call, record.Time)
		if err == nil {
			err = g.write(ctx, changed, record)
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		all, err = g.read(ctx, u.fresh)
		if err != nil {
			return err
		}
	}
}

// refund gives back what a call was charged, if anything. It is for a call that certainly had no effect.
func (g Guard) refund(ctx context.Context, u Use, callID string) error {
	for len(u.fresh) > 0 {
		all, err := g.read(ctx, u.fresh)
		if err != nil {
			return err
		}
		changed := all.refund(u, callID)
		if len(changed) == 0 {
			break
		}
		if err := g.write(ctx, changed); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return nil
}

func (g Guard) write(ctx context.Context, changed accounts, records ...*audit.Record) error {
	var docs []store.Doc
	for id, a := range changed {
		value, err := json.Marshal(a)
		if err != nil {
			return err
		}
		docs = append(docs, store.Doc{Kind: accountKind, Key: g.Name(accountKind, id).Hex(), Value: value, Version: a.version, Expires: keepUntil(a.expires)})
	}
	// Every replica locks the rows in this order, so that they do not deadlock.
	slices.SortFunc(docs, func(a, b store.Doc) int { return strings.Compare(a.Key, b.Key) })
	return g.Store.PutAll(ctx, docs, records...)
}
