package confirm

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/commerce"
	"github.com/hopguard/hopguard/internal/protocol"
	"github.com/hopguard/hopguard/internal/taint"
)

// A View is what one person is shown of a hold. A front end gets it as JSON.
type View struct {
	ID      string         `json:"id"`
	State   call.HoldState `json:"state"`
	Created time.Time      `json:"created"`
	Expires time.Time      `json:"expires"`
	Path    []string       `json:"path"` // the agents so far, the caller last
	Caller  string         `json:"caller"`
	Agent   string         `json:"agent"` // or server
	Tool    string         `json:"tool,omitzero"`
	Target  string         `json:"target"` // those two together

	Status     Status `json:"status"`
	MayApprove bool   `json:"may_approve"`
	MayDeny    bool   `json:"may_deny"`
	// Summary tells holds apart. It is all that is left of a request that can no longer be sent.
	Summary string `json:"summary,omitzero"`
	// Answer is the target's, cleaned.
	Answer string `json:"answer,omitzero"`
	// Next is the hold that has taken its place, since its checkout changed.
	Next string `json:"next,omitzero"`

	// The rest is there only while the request can still be sent.
	Asked     string   `json:"asked,omitzero"`
	AskedNote string   `json:"asked_note,omitzero"` // how far Asked can be believed
	Request   *Request `json:"request,omitzero"`
	// Purchase is what the merchant, or a mandate, says that the request pays for.
	Purchase *commerce.Purchase `json:"purchase,omitzero"`
	Why      []string           `json:"why,omitzero"`
	Earlier  []Earlier          `json:"earlier,omitzero"`
	// Remember lists exactly what an approval with "always allow this" would remember.
	Remember []Value `json:"remember,omitzero"`
}

// An Earlier hold is one that the request may repeat in other words.
type Earlier struct {
	ID      string         `json:"id"`
	State   call.HoldState `json:"state"`
	Text    string         `json:"text"` // what became of it
	Summary string         `json:"summary"`
}

// View returns what to show a person of a hold. The caller has checked that they may see it.
func (d Desk) View(ctx context.Context, h *approvals.Hold, to approvals.Decider) (View, error) {
	words := wording{h, to, d.Holds.Now()}
	v := View{
		ID: h.ID, State: h.State, Created: h.Created, Expires: h.Expires, Path: h.Path, Caller: h.Caller,
		Agent: h.Agent, Tool: h.Tool, Target: h.Target(),
		Status: words.status(), Summary: h.Summary, Next: h.Next,
	}
	answer, err := d.Holds.Answer(ctx, h)
	if err != nil {
		return v, err
	}
	if answer != nil {
		v.Answer = answer.Text
	}

	kept, err := d.Holds.Request(ctx, h)
	if errors.Is(err, approvals.ErrClosed) {
		return v, nil
	}
	if err != nil {
		return v, err
	}
	action, err := protocol.Describe(h.Protocol, kept.Stored)
	if err != nil {
		return v, err
	}
	v.Request = layOut(action.Body, marksOf(kept))
	v.Purchase = kept.Purchase
	v.MayDeny = to.May(h)
	v.MayApprove = v.MayDeny && h.State == call.HoldPending && !v.Request.TooLong
	if kept.Sender != nil {
		v.Asked = kept.Sender.Origin.Asked
	}
	starter := d.Config.Agents[h.Starter]
	v.AskedNote = words.askedNote(v.Asked, starter != nil && !starter.Model)
	v.Earlier, err = d.earlier(ctx, kept)
	v.Why = words.why(v.Request.marked, taint.Unknown(kept.Targets), len(v.Earlier) > 0)
	for _, t := range kept.Rememberable() {
		v.Remember = append(v.Remember, Value{t.Kind, t.Value})
	}
	return v, err
}

func (d Desk) earlier(ctx context.Context, kept approvals.Request) (shown []Earlier, err error) {
	predecessors, err := d.Holds.Predecessors(ctx, kept)
	for _, p := range predecessors {
		shown = append(shown, Earlier{p.ID, p.Now.State, earlierText(p.Now, d.Holds.Now()), p.Summary})
	}
	return shown, err
}

// holdsOf returns a user's live holds: first those that wait, and within each kind the newest first.
func (d Desk) holdsOf(ctx context.Context, user approvals.Decider) ([]*approvals.Hold, error) {
	holds, err := d.Holds.OfSubject(ctx, user.User)
	slices.Reverse(holds)
	var waiting, others []*approvals.Hold
	for _, h := range holds {
		switch {
		case !user.Owns(h):
		case h.State == call.HoldPending:
			waiting = append(waiting, h)
		default:
			others = append(others, h)
		}
	}
	return append(waiting, others...), err
}

// ownHold returns approvals.ErrNotFound for someone else's hold too, so that a link tells a stranger nothing.
func (d Desk) ownHold(ctx context.Context, id string, user approvals.Decider) (*approvals.Hold, error) {
	if !approvals.IsID(id) {
		return nil, approvals.ErrNotFound
	}
	h, err := d.Holds.Get(ctx, id)
	if err == nil && !user.Owns(h) {
		return nil, approvals.ErrNotFound
	}
	return h, err
}
