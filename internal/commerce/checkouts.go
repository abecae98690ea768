package commerce

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/acp"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	checkoutKind = "checkout"
	// checkoutLife counts from a checkout's last change.
	checkoutLife = 30 * 24 * time.Hour
	// maxKeys bounds the idempotency keys that a checkout keeps.
	maxKeys = 200
)

// A checkout is the document about one of a merchant's checkout sessions. A completion
// names no amount, so this is all that policy and the approver know of what it pays.
type checkout struct {
	Owner call.Key  `json:"owner"`
	Cart  *acp.Cart `json:"cart,omitzero"` // as the merchant last showed it; nil if it had no total
	// Revision counts the updates that were sent, and Paying is what that was at the last completion.
	Revision int `json:"revision"`
	Paying   int `json:"paying"`
	// Stale says that an update may have changed the checkout since the Cart was shown.
	Stale bool `json:"stale,omitzero"`
	// Keys are those of earlier updates. To a repeat the merchant gives its old answer, and not the checkout as it stands.
	Keys []call.Key `json:"keys,omitzero"`
	// Busy is the update or completion that is under way. Were they sent side by side,
	// a caller could put another cart under a completion that has just been checked.
	Busy      string    `json:"busy,omitzero"`
	BusyUntil time.Time `json:"busy_until,omitzero"`

	version int64 // 0 if there is no such checkout
}

func (c checkout) busy(now time.Time) bool { return c.Busy != "" && now.Before(c.BusyUntil) }

// A visit is one call to a server with `profile: acp`. The zero visit is any other call.
type visit struct {
	server    string
	owner     call.Key
	step      acp.Step
	continues bool

	// These are set if the step Names a checkout.
	id          string
	idempotency call.Key // zero if it has no key
	readdresses bool     // it may change where the order goes
	before      checkout // as it stood when the call came
}

var (
	// errNoCheckout is both "not yours" and "not there", so that ids cannot be probed.
	errNoCheckout = call.Refuse(call.NotFound, "checkout session not found").WithStatus(http.StatusNotFound)
	errBusy       = call.Refuse(call.RateLimited, "another call is changing or completing this checkout, and nothing was sent; try again when that is answered")
	errNoTotal    = call.Invalid(call.InvalidParams, "the total of this checkout is not known, and nothing was sent; call "+acp.Get+" first")
	errChanged    = call.Invalid(call.InvalidParams, "the checkout was updated after this call began, and nothing was sent; start the call again")
	errForeign    = call.ErrTarget.Because(errors.New("the merchant answered with a checkout that is another owner's, or is not the one that was named"))
)

func (g Guard) loadVisit(ctx context.Context, owner call.Key, action call.Action) (v visit, err error) {
	v = visit{server: action.Target, owner: owner, continues: action.Continues}
	if action.Body != nil { // else it follows up a call that has been checked
		v.step = acp.Tools[action.Tool]
	}
	if !v.step.Names {
		return v, nil
	}
	arguments, err := acp.ReadArguments(action.Body.Content().Arguments)
	if err != nil {
		return v, call.Invalid(call.InvalidParams, err.Error())
	}
	v.id, v.readdresses = arguments.ID, arguments.SetsDelivery()
	if key := arguments.Meta.IdempotencyKey; key != "" {
		v.idempotency = g.Name("idempotency key", key)
	}
	v.before, err = g.checkout(ctx, v.server, v.id)
	return v, err
}

// exclusive reports whether no other such call may be sent beside this one.
func (v visit) exclusive() bool { return v.step.Changes || v.step.Spends }

// check returns what the call pays, if it does.
func (v visit) check(now time.Time) (*Purchase, error) {
	c := v.before
	switch {
	case v.step.Names && (c.version == 0 || c.Owner != v.owner):
		return nil, errNoCheckout
	case v.exclusive() && c.busy(now):
		return nil, errBusy
	case !v.step.Spends:
		return nil, nil
	case c.Stale || c.Cart == nil:
		return nil, errNoTotal
	case v.continues && c.Paying != c.Revision: // a further round is not held again
		return nil, errChanged
	}
	return &Purchase{call.Payment{Amount: c.Cart.Total, Currency: c.Cart.Currency, Payee: v.server}, v.keptOf(c.Cart), c.Revision}, nil
}

// keptOf returns a cart without its address if the call gives another. The approver must not be shown the old one.
func (v visit) keptOf(cart *acp.Cart) *acp.Cart {
	if cart == nil || !v.readdresses {
		return cart
	}
	return &acp.Cart{Items: cart.Items, Total: cart.Total, Currency: cart.Currency}
}

// begin makes the checkout busy, in the transaction that stores the call's record.
func (g Guard) begin(ctx context.Context, v visit, record *audit.Record) error {
	return g.editCheckout(ctx, v.server, v.id, func(c *checkout) error {
		now := time.Now()
		if c.busy(now) || c.Revision != v.before.Revision || v.step.Spends && !c.Cart.Same(v.before.Cart) {
			return errBusy
		}
		c.Busy, c.BusyUntil = record.Call, now.Add(g.Patience+time.Minute)
		if v.step.Spends {
			c.Paying = c.Revision
			return nil
		}
		c.Revision, c.Stale, c.Cart = c.Revision+1, true, v.keptOf(c.Cart)
		if v.idempotency != (call.Key{}) && !v.mayBeRepeat() {
			c.Keys = append(slices.Clip(c.Keys), v.idempotency)
		}
		return nil
	}, record)
}

func (v visit) mayBeRepeat() bool {
	return v.idempotency != call.Key{} && (len(v.before.Keys) >= maxKeys || slices.Contains(v.before.Keys, v.idempotency))
}

// An answer is what came of an update or a completion. The zero answer leaves that unknown.
type answer struct {
	refused bool // the merchant did not take the request
	shows   bool // it gave the checkout, with this cart
	cart    *acp.Cart
}

// end undoes begin, unless that has been done.
func (g Guard) end(ctx context.Context, v visit, callID string, a answer) error {
	return g.editCheckout(ctx, v.server, v.id, func(c *checkout) error {
		switch {
		case c.Busy != callID:
			return nil
		case a.refused:
			c.Stale, c.Cart = v.before.Stale, v.before.Cart
		case a.shows && v.step.Shows && !v.mayBeRepeat():
			c.show(a.cart)
		}
		c.Busy, c.BusyUntil = "", time.Time{}
		return nil
	})
}

// CartIn returns the id and the cart of the checkout that an output shows. Call it before the output is cleaned.
func CartIn(out call.Output) (id string, cart *acp.Cart) {
	if out.Structured == nil {
		return "", nil
	}
	return acp.ReadCheckout(out.Structured())
}

// receive notes what the merchant says of a checkout, before its caller can act on that.
func (g Guard) receive(ctx context.Context, v visit, callID string, out call.Output) error {
	makes := acp.Tools[out.Tool].Makes // it may be the result of a task, and not of this very call
	if !makes && (!v.step.Names || !out.Last) {
		return nil
	}
	id, cart := CartIn(out)
	switch {
	case makes && id != "":
		return g.editCheckout(ctx, v.server, id, func(c *checkout) error {
			// Whoever repeats another's idempotency key is given their checkout, and must not get to keep it.
			if c.version == 0 {
				c.Owner, c.Cart = v.owner, cart
			} else if c.Owner != v.owner {
				return errForeign
			}
			return nil
		})
	case id != "" && id != v.id:
		return errForeign
	case v.exclusive():
		return g.end(ctx, v, callID, answer{refused: out.Kind == call.Failure || out.State.Failed, shows: id != "", cart: cart})
	case v.step.Shows && id != "":
		return g.editCheckout(ctx, v.server, id, func(c *checkout) error {
			// An answer that was on its way during an update may be from before it.
			if c.Revision == v.before.Revision && !v.before.busy(time.Now()) {
				c.show(cart)
			}
			return nil
		})
	}
	return nil
}

// show takes the merchant's latest word. It need not repeat an address that has not changed.
func (c *checkout) show(cart *acp.Cart) {
	if cart != nil && cart.Delivery == "" && c.Cart != nil {
		cart.Delivery = c.Cart.Delivery
	}
	c.Cart, c.Stale = cart, false
}

func (g Guard) checkoutKey(server, id string) string { return g.Name(checkoutKind, server, id).Hex() }

func (g Guard) checkout(ctx context.Context, server, id string) (c checkout, err error) {
	doc, err := g.Store.Get(ctx, checkoutKind, g.checkoutKey(server, id))
	if errors.Is(err, store.ErrNotFound) {
		return c, nil
	}
	if err == nil {
		err = json.Unmarshal(doc.Value, &c)
	}
	c.version = doc.Version
	return c, err
}

// editCheckout applies change to the checkout as it stands, until that wins the race. If nothing changes, it writes nothing.
func (g Guard) editCheckout(ctx context.Context, server, id string, change func(*checkout) error, records ...*audit.Record) error {
	for {
		before, err := g.checkout(ctx, server, id)
		if err != nil {
			return err
		}
		c := before
		if err := change(&c); err != nil || reflect.DeepEqual(c, before) {
			return err
		}
		value, err := json.Marshal(c)
		if err != nil {
			return err
		}
		doc := store.Doc{Kind: checkoutKind, Key: g.checkoutKey(server, id), Value: value, Version: c.version, Expires: time.Now().Add(checkoutLife)}
		if err := g.Store.Put(ctx, doc, records...); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}
