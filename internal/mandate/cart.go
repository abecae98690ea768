package mandate

import (
	"errors"
	"fmt"
	"maps"

	"github.com/go-json-experiment/json/jsontext"
)

type lineItems struct {
	typed
	Items []struct {
		ID         string           `json:"id"`
		Acceptable []jsontext.Value `json:"acceptable_items"`
		Quantity   int64            `json:"quantity"`
	} `json:"items"`
}

// A requirement asks for so many units, each one of the acceptable items.
type requirement struct {
	acceptable []string
	quantity   int64
}

func (c lineItems) check(p purchase, _ *limits) (string, error) {
	if len(c.Items) == 0 || len(c.Items) > maxCartLines {
		return "", fmt.Errorf("it must have from 1 to %d items", maxCartLines)
	}
	wanted := make([]requirement, len(c.Items))
	for i, entry := range c.Items {
		if !validQuantity(entry.Quantity) {
			return "", errors.New("each item needs a quantity of 1 or more")
		}
		wanted[i].quantity = entry.Quantity
		for _, raw := range entry.Acceptable {
			var one item
			if err := decode(raw, &one); err != nil {
				return "", err
			}
			wanted[i].acceptable = append(wanted[i].acceptable, one.ID)
		}
	}
	if !fills(p.cart, wanted) {
		return "", errors.New("the cart is not exactly what is allowed")
	}
	return "the cart is exactly what is allowed", nil
}

// fills reports whether the units of a cart can be dealt out so that each requirement
// gets just its quantity, and none is left over.
//
// That is a maximum flow, found by shortest augmenting paths. Their number
// depends on the lines and requirements, and not on how large the quantities are.
func fills(cart map[string]int64, wanted []requirement) bool {
	d := deal{wanted: wanted, left: maps.Clone(cart), given: map[string][]int64{}}
	for id := range cart {
		d.given[id] = make([]int64, len(wanted))
	}
	for i, r := range wanted {
		for missing := r.quantity; missing > 0; {
			moved := d.supply(i, missing)
			if moved == 0 {
				return false
			}
			missing -= moved
		}
	}
	for _, units := range d.left {
		if units > 0 {
			return false
		}
	}
	return true
}

// A deal is a cart that has been partly dealt out.
type deal struct {
	wanted []requirement
	left   map[string]int64   // by item
	given  map[string][]int64 // by item, and then by requirement
}

// supply gives the requirement start up to most units, and returns how many. It may take
// them from another requirement, which then takes others in their place, and so on.
func (d deal) supply(start int, most int64) int64 {
	takenBy := map[string]int{}          // the requirement that would get units of an item
	givesUp := map[int]string{start: ""} // the item that a requirement would hand over
	for queue := []int{start}; len(queue) > 0; queue = queue[1:] {
		for _, id := range d.wanted[queue[0]].acceptable {
			if _, seen := takenBy[id]; seen {
				continue
			}
			takenBy[id] = queue[0]
			if d.left[id] > 0 {
				return d.shift(id, min(most, d.left[id]), takenBy, givesUp)
			}
			for holder, units := range d.given[id] {
				if _, seen := givesUp[holder]; units > 0 && !seen {
					givesUp[holder], queue = id, append(queue, holder)
				}
			}
		}
	}
	return 0
}

// shift moves as many units as it can along the path that ends at the item spare.
func (d deal) shift(spare string, units int64, takenBy map[string]int, givesUp map[int]string) int64 {
	for r := takenBy[spare]; givesUp[r] != ""; r = takenBy[givesUp[r]] {
		units = min(units, d.given[givesUp[r]][r])
	}
	d.left[spare] -= units
	for id := spare; id != ""; id = givesUp[takenBy[id]] {
		r := takenBy[id]
		d.given[id][r] += units
		if handed := givesUp[r]; handed != "" {
			d.given[handed][r] -= units
		}
	}
	return units
}
