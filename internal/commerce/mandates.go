// Package commerce is the check on requests that spend. It verifies the AP2
// mandates in a request, and keeps account of what they have been used for.
package commerce

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/mandate"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/sanitize"
)

// Mandates checks and charges the mandates of one configuration.
type Mandates struct {
	Trust   *mandate.Trust
	Cleaner *sanitize.Cleaner
	Store   *store.Store
	Name    call.Namer
}

// Presented is the mandates of one request, and their accounts as they stood. It is empty if there are none.
type Presented struct {
	target   string
	mandates []mandate.Mandate // a payment comes before its checkout
	// complete says that the request can say nothing that the mandates do not.
	complete bool
	problem  error
	accounts accounts
}

// Load verifies the mandates in a request for its subject, and reads their accounts.
// Its error is the store's: what is wrong with a mandate is left for Check.
func (m Mandates) Load(ctx context.Context, c call.Caller, to *config.Agent, action call.Action, now time.Time) (p Presented, err error) {
	if to.Mandate == nil || action.Body == nil {
		return p, nil
	}
	p.target = to.Name
	user := mandate.User{Issuer: c.Origin.Subject.Issuer, ID: c.Origin.Subject.ID}
	all, err := find(action.Body)
	if err != nil {
		return Presented{problem: err}, nil
	}
	p.mandates, p.problem = m.verify(all, mandate.Expect{User: user, Audiences: to.Mandate.Audience, Now: now})
	if p.problem != nil || len(p.mandates) == 0 {
		return p, nil
	}
	p.complete = action.Effect == call.Works && onlyMandates(action.Body.Content())
	p.accounts, err = m.read(ctx, p.mandates)
	return p, err
}

// verify returns the mandates of one purchase, or else the one that is not sound.
// With two purchases in a request, policy and the record would see only one.
func (m Mandates) verify(all []found, e mandate.Expect) (mandates []mandate.Mandate, err error) {
	texts := map[mandate.Kind]string{}
	for _, f := range all {
		one, err := m.Trust.Verify(f.text, e)
		switch {
		case err != nil:
		case f.kind != "" && f.kind != one.Kind:
			err = errors.New("it stands where a " + string(f.kind) + " mandate belongs")
		case texts[one.Kind] == f.text:
			continue
		case texts[one.Kind] != "":
			err = errOnePurchase
		case !holdsCleanText(f.text, m.Cleaner):
			err = errUnclean
		}
		if err != nil {
			return []mandate.Mandate{one}, err
		}
		texts[one.Kind], mandates = f.text, append(mandates, one)
	}
	if len(mandates) < 2 {
		return mandates, nil
	}
	if mandates[0].Kind != mandate.Payment {
		slices.Reverse(mandates)
	}
	return mandates, mandates[1].Covers(mandates[0])
}

// A Use is what a request would do with its mandates. The zero Use is of one that has none.
type Use struct {
	// Hashes name the mandates in the record, a payment before its checkout.
	Hashes  []string
	Payment *call.Payment // nil unless the signatures are sound
	// StandsIn says that the user has signed all that the request says, and so need not be asked.
	StandsIn bool

	target   string
	mandates []mandate.Mandate
	// fresh are the mandates that this task has not been given yet.
	fresh    []mandate.Mandate
	accounts accounts
}

// Charges reports whether the request uses anything up.
func (u Use) Charges() bool { return len(u.fresh) > 0 }

// markGiven is on a task's memory; + the id of a closed mandate. Its value is the id of the task that got it.
const markGiven = "mandate:"

// Check judges a request that is for task, which has no ID if it starts a new one. It writes nothing.
func (p Presented) Check(task call.Task, facts *call.Facts, now time.Time) (Use, error) {
	u := Use{target: p.target, mandates: p.mandates, accounts: p.accounts}
	for _, one := range p.mandates {
		u.Hashes = append(u.Hashes, one.Hash)
		if one.ID != "" {
			u.Payment = &call.Payment{Amount: one.Amount, Currency: one.Currency, Payee: one.Payee}
		}
	}
	if p.problem != nil {
		return u, refuse(p.problem)
	}
	for _, one := range p.mandates {
		// An agent may ask for the same mandate again, as with a one-time password.
		if task.ID != "" && !task.Ended {
			if given, _ := facts.Mark(task.Memory, markGiven+one.ID); string(given) == task.ID {
				continue
			}
		}
		u.fresh = append(u.fresh, one)
	}
	if _, err := p.accounts.charge(u, "", now); err != nil {
		return u, err
	}
	u.StandsIn = p.complete && p.referencesShown()
	return u, nil
}

// referencesShown reports whether a payment's checkout mandate has been seen, if it is tied to one.
// A credential provider is not usually shown it. The payment's other limits still hold then,
// but it may be for anything that the merchant sells, so it is not the user's word on this purchase.
func (p Presented) referencesShown() bool {
	return len(p.mandates) == 2 || !slices.ContainsFunc(p.mandates[0].References, func(link string) bool {
		return p.accounts[referenceID(link, p.mandates[0])].version == 0
	})
}

// Marks note that a task has been given the mandates, once its target has named it.
func (u Use) Marks(task call.Task) (marks []call.Mark) {
	for _, one := range u.fresh {
		if task.ID != "" {
			marks = append(marks, call.Mark{Holder: task.Memory, Name: markGiven + one.ID, Value: []byte(task.ID), Expires: keepUntil(one.Expires)})
		}
	}
	return marks
}

func refuse(problem error) error {
	return call.Refuse(call.MandateInvalid, "the mandate is not valid: "+problem.Error())
}
