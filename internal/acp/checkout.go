package acp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/mandate"
)

// A Cart is what the merchant says that a checkout has and costs. Its texts are the merchant's, and are not cleaned.
type Cart struct {
	Items    []Item `json:"items"`
	Total    int64  `json:"total"`    // in minor units
	Currency string `json:"currency"` // in upper case
	Delivery string `json:"delivery,omitzero"`
}

// An Item is one line of a Cart.
type Item struct {
	ID       string `json:"id"`
	Name     string `json:"name,omitzero"`
	Quantity int64  `json:"quantity"`
	Total    *int64 `json:"total,omitzero"` // nil if the merchant does not say
}

// maxItems bounds what is kept of a checkout, and what a page shows.
const maxItems = 1000

// session is the part of ACP's CheckoutSession that a Cart is made from.
type session struct {
	Currency string         `json:"currency"`
	Totals   mandate.Totals `json:"totals"`
	Lines    []struct {
		Item struct {
			ID       string `json:"id"`
			Name     string `json:"name"`
			Quantity int64  `json:"quantity"` // where it stood before 2026
		} `json:"item"`
		Name     string         `json:"name"`
		Quantity int64          `json:"quantity"`
		Totals   mandate.Totals `json:"totals"`
	} `json:"line_items"`
	Delivery struct {
		Name    string `json:"name"`
		Email   string `json:"email"`
		Address struct {
			Name       string `json:"name"`
			LineOne    string `json:"line_one"`
			LineTwo    string `json:"line_two"`
			City       string `json:"city"`
			State      string `json:"state"`
			PostalCode string `json:"postal_code"`
			Country    string `json:"country"`
		} `json:"address"`
	} `json:"fulfillment_details"`
}

// ReadCheckout reads a tool's result. id is "" if that is no checkout, and cart is nil if it has no total to pay.
func ReadCheckout(result jsontext.Value) (id string, cart *Cart) {
	var named struct {
		ID string `json:"id"`
	}
	if json.Unmarshal(result, &named) != nil {
		return "", nil
	}
	var s session
	if json.Unmarshal(result, &s) != nil || len(s.Lines) > maxItems {
		return named.ID, nil
	}
	total, hasTotal := s.Totals.Total()
	currency, err := mandate.Currency(s.Currency)
	if !hasTotal || total < 0 || total > mandate.MaxAmount || err != nil {
		return named.ID, nil
	}
	to := s.Delivery.Address
	places := []string{cmp.Or(to.Name, s.Delivery.Name), to.LineOne, to.LineTwo, to.City, to.State, to.PostalCode, to.Country, s.Delivery.Email}
	cart = &Cart{Total: total, Currency: currency, Delivery: clip(strings.Join(slices.DeleteFunc(places, func(s string) bool { return s == "" }), ", "))}
	for _, line := range s.Lines {
		item := Item{ID: clip(line.Item.ID), Name: clip(cmp.Or(line.Name, line.Item.Name)), Quantity: cmp.Or(line.Quantity, line.Item.Quantity, 1)}
		if amount, ok := line.Totals.Total(); ok {
			item.Total = &amount
		}
		cart.Items = append(cart.Items, item)
	}
	return named.ID, cart
}

func clip(s string) string {
	if clipped := fmt.Sprintf("%.1000s", s); clipped != s {
		return clipped + "…"
	}
	return s
}

// Same reports whether two carts are one purchase. A merchant need not repeat every
// detail in every answer, so what only one of them says is no difference.
func (c *Cart) Same(other *Cart) bool {
	agree := func(a, b string) bool { return a == b || a == "" || b == "" }
	return c != nil && other != nil && c.Total == other.Total && c.Currency == other.Currency && agree(c.Delivery, other.Delivery) &&
		slices.EqualFunc(c.Items, other.Items, func(a, b Item) bool {
			return a.ID == b.ID && a.Quantity == b.Quantity && agree(a.Name, b.Name) && (a.Total == nil || b.Total == nil || *a.Total == *b.Total)
		})
}

// A Row is a line of a Cart for a person: what it is, and how much.
type Row struct{ What, Amount string }

// Rows returns the items, and then the total.
func (c *Cart) Rows() (rows []Row) {
	for _, item := range c.Items {
		row := Row{What: fmt.Sprintf("%d × %s", item.Quantity, cmp.Or(item.Name, item.ID))}
		if item.Total != nil {
			row.Amount = mandate.Format(*item.Total, c.Currency)
		}
		rows = append(rows, row)
	}
	return append(rows, Row{"Total", mandate.Format(c.Total, c.Currency)})
}
