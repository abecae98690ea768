package mandate

import (
	"errors"
	"math"
	"time"
)

// An Allowance is how often, and for how much in all, one open link may be used.
type Allowance struct {
	ID      string    // stays the same however the link is spelt or signed again
	Expires time.Time // after this, its Usage can be forgotten

	uses   int64
	budget int64
	gaps   []gap
}

// Usage is what has been made of an Allowance so far.
type Usage struct {
	Uses  int64     `json:"uses"`
	Spent int64     `json:"spent"` // in minor units
	Last  time.Time `json:"last,omitzero"`
}

const unlimited = math.MaxInt64

// Spend returns the usage after one more purchase, or says why that is not allowed.
func (a Allowance) Spend(u Usage, amount int64, now time.Time) (Usage, error) {
	if u.Uses >= a.uses {
		return u, errors.New("it has been used as often as it may be")
	}
	if amount > a.budget-u.Spent {
		return u, errors.New("the amount is more than is left of its budget")
	}
	for _, g := range a.gaps {
		if !u.Last.IsZero() && now.Before(g.after(u.Last)) {
			return u, errors.New("it was last used too short a time ago for its frequency")
		}
	}
	return Usage{Uses: u.Uses + 1, Spent: u.Spent + amount, Last: now}, nil
}

// A gap is the least time between two uses. AP2 does not define its frequencies. Were they
// calendar periods, a monthly payment could be made on the 31st and again on the 1st.
type gap struct{ months, days int }

var frequencies = map[string]gap{
	"ON_DEMAND": {}, "DAILY": {days: 1}, "WEEKLY": {days: 7}, "BIWEEKLY": {days: 14},
	"MONTHLY": {months: 1}, "QUARTERLY": {months: 3}, "ANNUALLY": {months: 12},
}

func (g gap) after(t time.Time) time.Time {
	t = t.UTC()
	next := t.AddDate(0, g.months, 0)
	if next.Day() != t.Day() { // a month after 31 January is the end of February
		next = next.AddDate(0, 0, -next.Day())
	}
	return next.AddDate(0, 0, g.days)
}
