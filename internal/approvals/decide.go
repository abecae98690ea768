package approvals

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
)

// Approve has a pending hold sent, and records who said so. With ErrClosed it returns the hold as it stands.
func (b Book) Approve(ctx context.Context, id string, by Decider) (*Hold, error) {
	return b.approve(ctx, id, by, false)
}

// ApproveAlways is Approve, and in the same step remembers the request's unknown targets for its subject.
func (b Book) ApproveAlways(ctx context.Context, id string, by Decider) (*Hold, error) {
	return b.approve(ctx, id, by, true)
}

func (b Book) approve(ctx context.Context, id string, by Decider, always bool) (*Hold, error) {
	return b.update(ctx, id, func(h *Hold) (edit, error) {
		e, err := b.decide(h, by, "Approve", audit.Allow, call.HoldPending)
		if err == nil && always {
			e.docs, err = b.remember(ctx, h)
			e.records[0].Detail = fmt.Sprintf("%d targets were remembered", h.Remembered)
		}
		if err != nil {
			return e, err
		}
		h.State = call.HoldApproved
		h.Witness, err = b.Store.Witness(ctx, id)
		return e, err
	})
}

// Deny ends a hold that has not been sent yet, and records who said so.
func (b Book) Deny(ctx context.Context, id string, by Decider) (*Hold, error) {
	return b.update(ctx, id, func(h *Hold) (edit, error) {
		e, err := b.decide(h, by, "Deny", audit.Deny, call.HoldPending, call.HoldApproved)
		h.State, h.Settled = call.HoldDenied, h.Decided
		return e, err
	})
}

func (b Book) decide(h *Hold, by Decider, operation, decision string, from ...call.HoldState) (edit, error) {
	if !by.May(h) {
		return edit{}, ErrNotYours
	}
	if err := closed(h, from...); err != nil {
		return edit{}, err
	}
	now := b.Now()
	h.DecidedBy, h.Decided, h.ByUser, h.Detail = by.Name, now, by.Resembles(h), ""
	return edit{records: []*audit.Record{{
		Kind: audit.KindAction, Call: audit.NewID(now), Chain: h.Chain, Parent: h.Call, Time: now,
		Subject: h.Subject, Issuer: h.Issuer, Caller: h.Caller, Protocol: h.Protocol, Agent: h.Agent, Tool: h.Tool,
		Operation: operation, Decision: decision, Task: h.ID, Approval: h.ID, DecidedBy: by.Name,
	}}}, nil
}

// Cancel discards a request that has not been sent.
func (b Book) Cancel(ctx context.Context, id string) (*Hold, error) {
	return b.update(ctx, id, func(h *Hold) (edit, error) {
		err := closed(h, call.HoldPending, call.HoldApproved)
		h.State, h.Settled = call.HoldCanceled, b.Now()
		return edit{}, err
	})
}

// CancelUnder discards a subject's open holds that stand under any of these authorities.
func (b Book) CancelUnder(ctx context.Context, subject call.Key, authorities []call.Key) error {
	holds, err := b.OfSubject(ctx, subject)
	for _, h := range holds {
		if !h.State.Open() || !slices.ContainsFunc(h.Cancels, func(id call.Key) bool { return slices.Contains(authorities, id) }) {
			continue
		}
		if _, err := b.Cancel(ctx, h.ID); err != nil && !errors.Is(err, ErrClosed) {
			return err
		}
	}
	return err
}
