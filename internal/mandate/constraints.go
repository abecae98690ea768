package mandate

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// limits are what an open link's constraints leave to be checked against the past, or against another mandate.
type limits struct {
	Allowance
	recurs     bool
	references []string
}

// A constraint checks a purchase, or adds to the limits. It returns what it found, for people.
type constraint func(raw jsontext.Value, p purchase, l *limits) (string, error)

var constraints = map[string]constraint{
	"payment.amount_range":                strictly(amountRange.check),
	"payment.allowed_payees":              strictly(allowedMerchants.check),
	"payment.allowed_payment_instruments": strictly(allowedInstruments.check),
	"payment.allowed_pisps":               strictly(allowedProviders.check),
	"payment.execution_date":              strictly(window.check),
	"payment.reference":                   strictly(reference.check),
	"payment.budget":                      strictly(budget.check),
	"payment.agent_recurrence":            strictly(recurrence.check),
	"checkout.allowed_merchants":          strictly(allowedMerchants.check),
	"checkout.line_items":                 strictly(lineItems.check),
}

// strictly refuses a constraint with a member that T lacks, since that may be a limit too.
func strictly[T any](check func(T, purchase, *limits) (string, error)) constraint {
	return func(raw jsontext.Value, p purchase, l *limits) (string, error) {
		var c T
		if err := decode(raw, &c, json.RejectUnknownMembers(true)); err != nil {
			return "", err
		}
		return check(c, p, l)
	}
}

type typed struct {
	Type string `json:"type"`
}

// checkConstraints adds a result to r for each constraint of an open link.
func checkConstraints(open *link, kind Kind, p purchase, r *report) limits {
	l := limits{Allowance: Allowance{ID: open.id, Expires: open.expires, uses: unlimited, budget: unlimited}}
	for _, raw := range open.terms.Constraints {
		var c typed
		err := decode(raw, &c)
		check, known := constraints[c.Type]
		if err != nil || !known || !strings.HasPrefix(c.Type, string(kind)+".") {
			r.add("constraint", "", fmt.Errorf("%s has a constraint of the unknown type %.60q", open.name, c.Type))
			continue
		}
		detail, err := check(raw, p, &l)
		if err != nil {
			err = fmt.Errorf("%s: %w", open.name, err)
		}
		r.add(c.Type, open.name+": "+detail, err)
	}
	if !l.recurs {
		l.uses = 1
	}
	return l
}

// ownClaims describe a link itself. checkRoot compares sub.
var ownClaims = []string{"vct", "constraints", "cnf", "iat", "nbf", "exp", "iss", "sub", "jti"}

// checkPresets makes sure that the closed mandate has every other claim of an open one, unchanged.
func checkPresets(open, closed *link) error {
	var set, got object
	if err := errors.Join(decode(open.mandate, &set), decode(closed.mandate, &got)); err != nil {
		return err
	}
	for name, value := range set {
		if !slices.Contains(ownClaims, name) && value.Kind() != 'n' && !sameJSON(value, got[name]) {
			return fmt.Errorf("the closed mandate changes or drops %.40q, which %s sets", name, open.name)
		}
	}
	return nil
}

func sameJSON(a, b jsontext.Value) bool {
	exact := jsontext.CanonicalizeRawInts(false) // or two large integers could round to one
	return a.Canonicalize(exact) == nil && b.Canonicalize(exact) == nil && bytes.Equal(a, b)
}

var errCurrency = errors.New("the payment is in another currency")

type amountRange struct {
	typed
	Currency string `json:"currency"`
	Min      int64  `json:"min"`
	Max      *int64 `json:"max"`
}

func (c amountRange) check(p purchase, _ *limits) (string, error) {
	switch {
	case c.Max == nil:
		return "", errors.New("it has no max")
	case !strings.EqualFold(c.Currency, p.currency):
		return "", errCurrency
	case p.amount > *c.Max:
		return "", errors.New("the amount is above the maximum")
	case p.amount < c.Min:
		return "", errors.New("the amount is below the minimum")
	}
	return "from " + Format(c.Min, p.currency) + " to " + Format(*c.Max, p.currency), nil
}

// allowed is a constraint that lists what may be used. Its entries may have members that hopguard does not compare.
type allowed struct {
	typed
	Allowed []jsontext.Value `json:"allowed"`
}

// listed passes if a revealed entry matches. So an empty list allows nothing.
func listed[T any](c allowed, what string, matches func(T) bool) (string, error) {
	for _, raw := range c.Allowed {
		var entry T
		if decode(raw, &entry) == nil && matches(entry) {
			return "the " + what + " is listed", nil
		}
	}
	return "", errors.New("the " + what + " is not listed")
}

type (
	allowedMerchants   struct{ allowed }
	allowedInstruments struct{ allowed }
	allowedProviders   struct{ allowed }
)

// The name and website count too, or an agent could put another's beside a listed id.
func (c allowedMerchants) check(p purchase, _ *limits) (string, error) {
	return listed(c.allowed, "merchant", func(m merchant) bool {
		return m.ID == p.payee.ID && agree(m.Name, p.payee.Name) && agree(m.Website, p.payee.Website)
	})
}

func (c allowedInstruments) check(p purchase, _ *limits) (string, error) {
	return listed(c.allowed, "instrument", func(i instrument) bool { return i.ID == p.instrument.ID && agree(i.Type, p.instrument.Type) })
}

func (c allowedProviders) check(p purchase, _ *limits) (string, error) {
	return listed(c.allowed, "PISP", func(listed provider) bool { return p.provider != nil && listed == *p.provider && listed != provider{} })
}

func agree(a, b string) bool { return a == b || a == "" || b == "" }

type window struct {
	typed
	NotBefore string `json:"not_before"`
	NotAfter  string `json:"not_after"`
}

func (c window) check(p purchase, _ *limits) (string, error) {
	first, last, ok := span(p.date)
	if !ok {
		return "", errors.New("the payment has no execution_date in the form of ISO 8601")
	}
	if opens, _, ok := span(c.NotBefore); c.NotBefore != "" && (!ok || first.Before(opens)) {
		return "", errors.New("the execution_date is not on or after not_before")
	}
	if _, closes, ok := span(c.NotAfter); c.NotAfter != "" && (!ok || last.After(closes)) {
		return "", errors.New("the execution_date is not on or before not_after")
	}
	return p.date + " is within the window", nil
}

// span returns the first and the last moment of a date or a time. One with no zone is in UTC.
func span(text string) (first, last time.Time, ok bool) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, t, true
		}
	}
	day, err := time.Parse(time.DateOnly, text)
	return day, day.Add(24*time.Hour - time.Second), err == nil
}

type reference struct {
	typed
	OpenCheckout string `json:"conditional_transaction_id"`
}

func (c reference) check(_ purchase, l *limits) (string, error) {
	if c.OpenCheckout == "" {
		return "", errors.New("it names no checkout mandate")
	}
	l.references = append(l.references, c.OpenCheckout)
	return "only the checkout mandate can show that it has the open link " + c.OpenCheckout, errNotChecked
}

type budget struct {
	typed
	Currency string         `json:"currency"`
	Max      jsontext.Value `json:"max"` // in whole units, unlike every other amount
}

func (c budget) check(p purchase, l *limits) (string, error) {
	if !strings.EqualFold(c.Currency, p.currency) {
		return "", errCurrency
	}
	most, err := Minor(string(c.Max), p.currency)
	if err != nil {
		return "", fmt.Errorf("max: %w", err)
	}
	if p.amount > most {
		return "", errors.New("the amount is more than the whole budget")
	}
	l.budget = min(l.budget, most)
	return Format(most, p.currency) + " in all", nil
}

type recurrence struct {
	typed
	Frequency string `json:"frequency"`
	Max       *int64 `json:"max_occurrences"`
}

func (c recurrence) check(_ purchase, l *limits) (string, error) {
	g, known := frequencies[c.Frequency]
	if !known {
		return "", errors.New("its frequency is unknown")
	}
	l.recurs = true
	if g != (gap{}) {
		l.gaps = append(l.gaps, g)
	}
	switch {
	case c.Max == nil:
		return c.Frequency + ", any number of times", nil
	case *c.Max < 1:
		return "", errors.New("it allows no use")
	}
	l.uses = min(l.uses, *c.Max)
	return fmt.Sprintf("%s, up to %d times", c.Frequency, *c.Max), nil
}
