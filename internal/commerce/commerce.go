// Package commerce is the check on requests that spend. It verifies the AP2 mandates
// in a request and keeps account of their uses (mandates.go), and it keeps track of
// whose each ACP checkout is and what it costs (checkouts.go).
//
// The path calls Load, Check and Reserve before a request is sent, Receive for each output, and End.
package commerce

import (
	"context"
	"time"

	"github.com/hopguard/hopguard/internal/acp"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/mandate"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/sanitize"
)

// A Guard checks the spending of one configuration.
type Guard struct {
	Trust   *mandate.Trust
	Cleaner *sanitize.Cleaner
	Store   *store.Store
	Name    call.Namer
	// Patience is how long a target may take to answer.
	Patience time.Duration
}

// Loaded is what the store knows of a request's mandates or of its checkout. It is empty if it has neither.
type Loaded struct {
	presented presented
	visit     visit
}

// Load reads what Check needs. owner is the caller at that target.
func (g Guard) Load(ctx context.Context, c call.Caller, owner call.Key, to *config.Agent, action call.Action, now time.Time) (l Loaded, err error) {
	if to.Sells() {
		l.visit, err = g.loadVisit(ctx, owner, action)
	} else if terms := to.MandateOf(action.Tool); terms != nil && action.Body != nil {
		l.presented, err = g.loadMandates(ctx, c, terms, action, now)
	}
	return l, err
}

// A Use is what a request would do with its mandates or its checkout. The zero Use is of one that has neither.
type Use struct {
	// Purchase is nil unless sound signatures, or the merchant, say what the request pays.
	Purchase *Purchase
	// Hashes name the mandates in the record, a payment before its checkout.
	Hashes []string
	// StandsIn says that the user has signed all that the request says, and so need not be asked.
	StandsIn bool

	target   string
	fresh    []mandate.Mandate // those that this task or tool call has not been given yet
	accounts accounts
	visit    visit
}

// Check judges a request that is for task. It writes nothing. With a refusal it returns as much as it found.
func (l Loaded) Check(task call.Task, facts *call.Facts, now time.Time) (Use, error) {
	if l.visit.server == "" {
		return l.presented.check(task, facts, now)
	}
	purchase, err := l.visit.check(now)
	return Use{Purchase: purchase, visit: l.visit}, err
}

// Payment returns what the request pays, or nil.
func (u Use) Payment() *call.Payment {
	if u.Purchase == nil {
		return nil
	}
	return &u.Purchase.Payment
}

// PaysCheckout reports whether the request completes a checkout.
func (u Use) PaysCheckout() bool { return u.visit.step.Spends }

// ChangedSince reports whether it does, and the checkout is no longer the one that was approved.
// Any update counts, since a merchant need not show all that one can change.
func (u Use) ChangedSince(approved *Purchase) bool {
	return u.PaysCheckout() && (approved == nil || u.Purchase.Revision != approved.Revision || !u.Purchase.Cart.Same(approved.Cart))
}

// Reserves reports whether the request's record must be stored by Reserve.
func (u Use) Reserves() bool { return len(u.fresh) > 0 || u.visit.exclusive() }

// Reserve stores the call's record in one transaction with the charge to its mandates,
// or with its hold on its checkout. It refuses the call if another has come first.
func (g Guard) Reserve(ctx context.Context, u Use, record *audit.Record) error {
	if u.visit.exclusive() {
		return g.begin(ctx, u.visit, record)
	}
	return g.charge(ctx, u, record)
}

// Receive checks an output of to's before it is cleaned, and notes what it says of a checkout. secrets are the call's credentials.
func (g Guard) Receive(ctx context.Context, to *config.Agent, u Use, callID string, out call.Output, secrets []string) error {
	if u.visit.server != "" {
		if err := g.receive(ctx, u.visit, callID, out); err != nil {
			return err
		}
	}
	if !to.Sells() && !to.TakesMandates() {
		return nil
	}
	if err := checkSigned(out.Piece.JSON(), g.Cleaner.With(secrets...)); err != nil {
		return call.ErrTarget.Because(err)
	}
	return nil
}

// End undoes what Reserve did for a call that is over. The charge stays if the target may have acted.
func (g Guard) End(ctx context.Context, u Use, callID string, mayHaveActed bool) error {
	switch {
	case u.visit.exclusive():
		return g.end(ctx, u.visit, callID, answer{refused: !mayHaveActed})
	case !mayHaveActed:
		return g.refund(ctx, u, callID)
	}
	return nil
}

// A Purchase is what a request pays for, as an approver is shown it.
type Purchase struct {
	call.Payment
	// Cart is the merchant's, after so many updates. It is nil if the Payment is a mandate's.
	Cart     *acp.Cart `json:"cart,omitzero"`
	Revision int       `json:"revision,omitzero"`
}

// Rows returns it as the lines of a bill.
func (p *Purchase) Rows() []acp.Row {
	if p.Cart != nil {
		return p.Cart.Rows()
	}
	return []acp.Row{{What: "To " + p.Payee, Amount: mandate.Format(p.Amount, p.Currency)}}
}

// Gist returns the amount, to go before the summary of a hold. It is "" for nil.
func (p *Purchase) Gist() string {
	if p == nil {
		return ""
	}
	return mandate.Format(p.Amount, p.Currency) + ": "
}
