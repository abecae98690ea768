// Package confirm asks people about holds.
//
// A Desk makes the View of a hold, which is all that anyone is shown of it, and
// takes decisions. Three doors lead to it: the user's pages (site.go), a
// company's own front end (frontend.go), and the console, which draws the same Page.
package confirm

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/signin"
	"github.com/hopguard/hopguard/tokens"
)

// A Desk shows and decides the holds of one configuration.
type Desk struct {
	Config   *config.Config
	Holds    approvals.Book
	Verifier *tokens.Verifier
	// Send starts to send an approved hold. Without it, the hold waits for a proxy's next look at the store.
	Send func(id string)
}

// A Decision is a person's answer about a hold.
type Decision struct {
	Verdict  Verdict `json:"decision"`
	Remember bool    `json:"remember"`
}

// A Verdict is Approve or Deny.
type Verdict string

// The verdicts.
const (
	Approve Verdict = "approve"
	Deny    Verdict = "deny"
)

var (
	// ErrVerdict means that a Decision has neither of the verdicts.
	ErrVerdict = errors.New(`the decision must be "approve" or "deny"`)
	// ErrTooLong means that a request cannot be approved here, since nobody could be shown all of it.
	ErrTooLong = errors.New("the request is too long to show, so only an operator can approve it, on the command line")
)

const (
	// outcomeWait is how long an approver waits to be told what came of it.
	outcomeWait = 3 * time.Second
	// Most targets answer soon, so the store is asked often at first.
	firstPause, longestPause = 2 * time.Millisecond, 100 * time.Millisecond
)

// Decide takes a decision, and returns the hold once it has an outcome or a few seconds have passed.
// To decide what has been decided already is no error, since people click twice. A
// decision that comes too late returns the hold as it stands, and approvals.ErrClosed.
func (d Desk) Decide(ctx context.Context, h *approvals.Hold, by approvals.Decider, decision Decision) (*approvals.Hold, error) {
	decide := d.Holds.Deny
	switch {
	case decision.Verdict != Approve && decision.Verdict != Deny:
		return h, ErrVerdict
	case !by.May(h):
		return h, approvals.ErrNotYours
	case decision.Verdict == Approve:
		view, err := d.View(ctx, h, by)
		if err != nil {
			return h, err
		}
		if view.Request != nil && view.Request.TooLong {
			return h, ErrTooLong
		}
		decide = d.Holds.Approve
		if decision.Remember {
			decide = d.Holds.ApproveAlways
		}
	}
	// A browser drops its first request when a button is pressed again.
	h, err := decide(context.WithoutCancel(ctx), h.ID, by)
	if err != nil && (!errors.Is(err, approvals.ErrClosed) || verdictOf(h) != decision.Verdict) {
		return h, err
	}
	if d.Send != nil && h.State == call.HoldApproved {
		d.Send(h.ID)
	}
	return d.awaitOutcome(ctx, h), nil
}

// verdictOf returns what stands decided about a hold, or "".
func verdictOf(h *approvals.Hold) Verdict {
	switch h.State {
	case call.HoldDenied:
		return Deny
	case call.HoldPending, call.HoldCanceled, call.HoldExpired:
		return ""
	}
	return Approve
}

func (d Desk) awaitOutcome(ctx context.Context, h *approvals.Hold) *approvals.Hold {
	deadline := time.Now().Add(outcomeWait)
	for pause := firstPause; underWay(h, time.Now()) && time.Now().Before(deadline); pause = min(2*pause, longestPause) {
		time.Sleep(pause)
		latest, err := d.Holds.Get(ctx, h.ID)
		if err != nil {
			break // the decision stands all the same
		}
		h = latest
	}
	return h
}

// underWay reports whether a hold will get its outcome with no more help from anyone.
func underWay(h *approvals.Hold, now time.Time) bool {
	return h.State == call.HoldSending || h.State == call.HoldApproved && !h.NeedsOwner(now)
}

// Operator returns someone who has signed in to the console, with each name under which they may also be a user.
func (d Desk) Operator(p signin.Person) approvals.Decider {
	names := append(approvals.NamesIn(p.Issuer, p.Claims), tokens.Subject{Issuer: p.Issuer, ID: p.Subject}, tokens.Subject{ID: p.Email})
	if len(d.Config.Issuers) == 0 {
		// Whoever runs hopguard gives the embedded issuer's users their names, so its alice is the console's alice.
		for _, name := range slices.Clone(names) {
			names = append(names, tokens.Subject{ID: name.ID})
		}
	} else if user, err := d.Verifier.SignedIn(p.Issuer, p.Claims, p.Email); err == nil {
		names = append(names, user.Subject)
	}
	return approvals.Decider{Name: p.Name(), Operator: true, Names: names}
}
