// Package mandate verifies the payment and checkout mandates of AP2 0.2.
//
// A mandate is a chain of links, each an SD-JWT (RFC 9901). The user signs the
// first. An open link sets limits and names the key that may sign the next. The
// last link is closed: it is for one purchase. The package keeps no state, so it
// returns the limits that depend on earlier uses as Allowances.
package mandate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Bounds on a mandate. They keep the work small that a caller can ask for.
const (
	MaxSize        = 128 << 10
	maxLinks       = 8
	maxDisclosures = 512
	maxDepth       = 32  // of its JSON, with the disclosures filled in
	maxCartLines   = 200 // of a cart, and of all that one constraint requires
)

// A Kind says what a mandate allows.
type Kind string

// The kinds of mandate.
const (
	Payment  Kind = "payment"
	Checkout Kind = "checkout"
)

// A Mandate is what a chain allows. If the chain is not sound, it has as much as was verified.
type Mandate struct {
	// Hash is that of the last link, by which a receipt refers to the mandate.
	Hash string
	// ID stays the same however the closed link is spelt or signed again.
	ID      string
	Expires time.Time // when the first of its links does

	Kind     Kind
	Amount   int64  // in minor units
	Currency string // in upper case
	Payee    string // the merchant's id
	// Checkout is the hash of the merchant's checkout JWT.
	Checkout string

	// OpenLinks are the hashes of a checkout's open links. References are those of
	// them that a payment is tied to, which Covers compares.
	OpenLinks, References []string
	// Allowances has one entry for each open link.
	Allowances []Allowance
}

// Covers returns an error unless the checkout m is the very purchase that payment pays for.
func (m Mandate) Covers(payment Mandate) error {
	if payment.Checkout != m.Checkout || payment.Amount != m.Amount || payment.Currency != m.Currency || payment.Payee != m.Payee {
		return errors.New("the payment is for another checkout, amount or payee than the checkout mandate")
	}
	for _, reference := range payment.References {
		if !slices.Contains(m.OpenLinks, reference) {
			return errors.New("payment.reference names another checkout mandate")
		}
	}
	return nil
}

// Expect says who presents a mandate, to whom and when.
type Expect struct {
	// User must be the one whose word the mandate is. AnyUser, which is for a person who
	// examines a mandate, lets what is left empty of it match anything.
	User    User
	AnyUser bool
	// Audiences are the names of the receiver. Nil accepts any.
	Audiences []string
	Now       time.Time
}

// A Result is the outcome of one check, for people.
type Result struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	// Detail quotes no disclosure if the check failed, since it then goes into the record.
	Detail string `json:"detail"`
}

// A Status says how a check ended.
type Status string

// The statuses.
const (
	Passed  Status = "ok"
	Failed  Status = "fail"
	Skipped Status = "skip"
)

// Verify returns the first check that fails. The caller must still see to the
// Mandate's Allowances and References.
func (t *Trust) Verify(text string, e Expect) (Mandate, error) {
	m, results := t.Explain(text, e)
	for _, r := range results {
		if r.Status == Failed {
			return m, fmt.Errorf("%s: %s", r.Check, r.Detail)
		}
	}
	return m, nil
}

// A report collects the results of checks.
type report []Result

// add notes a check that failed with err, or else found detail. It reports whether it passed.
func (r *report) add(check, detail string, err error) bool {
	switch {
	case errors.Is(err, errNotChecked):
		*r = append(*r, Result{check, Skipped, detail})
	case err != nil:
		*r = append(*r, Result{check, Failed, err.Error()})
	default:
		*r = append(*r, Result{check, Passed, detail})
	}
	return err == nil
}

var errNotChecked = errors.New("not checked")

// Explain makes every check that it can. It stops at a wrong signature, since
// what follows that is nobody's word.
func (t *Trust) Explain(text string, e Expect) (Mandate, []Result) {
	var r report
	m := Mandate{Hash: hash(lastLink(text))}
	links, err := parse(text)
	if !r.add("shape", fmt.Sprintf("%d bytes; links: %d", len(text), len(links)), err) {
		return m, r
	}
	signer, err := t.checkRoot(links, e)
	if !r.add("root", signer, err) {
		return m, r
	}
	m.Kind, err = checkChain(links)
	if !r.add("chain", "each link is signed by the key that the one before it names, and the last is closed", err) {
		return m, r
	}
	last := links[len(links)-1]
	audience, err := checkAudience(last, e.Audiences)
	r.add("audience", audience, err)
	m.Expires, err = checkTimes(links, e.Now)
	r.add("time", "good until "+m.Expires.Format(time.RFC3339), err)

	bought, err := t.purchaseOf(m.Kind, last, e.Now)
	if !r.add(string(m.Kind), strings.Join([]string{Format(bought.amount, bought.currency), "to", bought.payee.ID}, " "), err) {
		return m, r
	}
	m.ID, m.Amount, m.Currency, m.Payee, m.Checkout = last.id, bought.amount, bought.currency, bought.payee.ID, bought.checkout
	for _, l := range links[:len(links)-1] {
		if l.mandate == nil { // a wallet's credential
			continue
		}
		r.add("claims", "the closed mandate keeps all that "+l.name+" sets", checkPresets(l, last))
		limits := checkConstraints(l, m.Kind, bought, &r)
		m.Allowances, m.References = append(m.Allowances, limits.Allowance), append(m.References, limits.references...)
		if m.Kind == Checkout {
			m.OpenLinks = append(m.OpenLinks, hash(l.text))
		}
	}
	return m, r
}
