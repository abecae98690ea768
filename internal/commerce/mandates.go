package commerce

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/mandate"
)

// presented is the mandates of one request, and their accounts as they stood. It is empty if there are none.
type presented struct {
	target   string            // an agent or a tool
	mandates []mandate.Mandate // a payment comes before its checkout
	// complete says that the request can say nothing that the mandates do not.
	complete bool
	// continues says that it is a further round of a tool call, which was charged when it began.
	continues bool
	problem   error
	accounts  accounts
}

// loadMandates verifies the mandates in a request for its subject, and reads their accounts.
// Its error is the store's: what is wrong with a mandate is left for check.
func (g Guard) loadMandates(ctx context.Context, c call.Caller, terms *config.ToolMandate, action call.Action, now time.Time) (p presented, err error) {
	p = presented{target: config.ToolRef(action.Target, action.Tool), continues: action.Continues}
	all, problem := find(action.Body, terms.In)
	if problem == nil {
		user := mandate.User{Issuer: c.Origin.Subject.Issuer, ID: c.Origin.Subject.ID}
		p.mandates, problem = g.verify(all, mandate.Expect{User: user, Audiences: terms.Audience, Now: now})
	}
	switch {
	case problem != nil || len(p.mandates) == 0:
	case action.Tool != "":
		p.complete, problem = matchArguments(action.Body, terms, p.mandates[0])
	default:
		p.complete = action.Effect == call.Works && onlyMandates(action.Body.Content())
	}
	p.problem = problem
	if problem == nil {
		p.accounts, err = g.read(ctx, p.mandates)
	}
	return p, err
}

// verify returns the mandates of one purchase, or else the one that is not sound.
// With two purchases in a request, policy and the record would see only one.
func (g Guard) verify(all []found, e mandate.Expect) (mandates []mandate.Mandate, err error) {
	texts := map[mandate.Kind]string{}
	for _, f := range all {
		one, err := g.Trust.Verify(f.text, e)
		switch {
		case err != nil:
		case f.kind != "" && f.kind != one.Kind:
			err = errors.New("it stands where a " + string(f.kind) + " mandate belongs")
		case texts[one.Kind] == f.text:
			continue
		case texts[one.Kind] != "":
			err = errOnePurchase
		case !holdsCleanText(f.text, g.Cleaner):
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

// markGiven is on a task's memory; + the id of a closed mandate. Its value is the id of the task that got it.
const markGiven = "mandate:"

// check judges a request that is for task, which has no ID if it starts a new one.
func (p presented) check(task call.Task, facts *call.Facts, now time.Time) (Use, error) {
	u := Use{target: p.target, accounts: p.accounts}
	for _, one := range p.mandates {
		u.Hashes = append(u.Hashes, one.Hash)
		if one.ID != "" {
			u.Purchase = &Purchase{Payment: call.Payment{Amount: one.Amount, Currency: one.Currency, Payee: one.Payee}}
		}
	}
	if p.problem != nil {
		return u, refuse(p.problem)
	}
	for _, one := range p.mandates {
		if !p.continues && !hasBeenGiven(task, one, facts) {
			u.fresh = append(u.fresh, one)
		}
	}
	if _, err := p.accounts.charge(u, "", now); err != nil {
		return u, err
	}
	u.StandsIn = p.complete && p.referencesShown()
	return u, nil
}

// hasBeenGiven allows for an agent that asks for the same mandate again, as with a one-time password.
func hasBeenGiven(task call.Task, m mandate.Mandate, facts *call.Facts) bool {
	if task.ID == "" || task.Ended {
		return false
	}
	given, _ := facts.Mark(task.Memory, markGiven+m.ID)
	return string(given) == task.ID
}

// referencesShown reports whether a payment's checkout mandate has been seen, if it is tied to one.
// A credential provider is not usually shown it. The payment's other limits still hold then,
// but it may be for anything that the merchant sells, so it is not the user's word on this purchase.
func (p presented) referencesShown() bool {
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
