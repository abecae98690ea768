package mandate

import (
	"errors"
	"fmt"
	"time"
)

// A purchase is what a closed mandate is for, whichever its kind.
type purchase struct {
	amount   int64
	currency string
	payee    merchant
	checkout string // the hash of the checkout JWT

	// Of a payment.
	instrument instrument
	provider   *provider
	date       string

	// Of a checkout: how many there are of each item, by id.
	cart map[string]int64
}

type merchant struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Website string `json:"website"`
}

type instrument struct {
	ID   string `json:"id"`
	Type string `json:"type"`
}

// A provider initiates a payment. AP2 calls it a PISP.
type provider struct {
	Legal  string `json:"legal_name"`
	Brand  string `json:"brand_name"`
	Domain string `json:"domain_name"`
}

func (t *Trust) purchaseOf(kind Kind, closed *link, now time.Time) (p purchase, err error) {
	if kind == Payment {
		p, err = paymentOf(closed)
	} else {
		p, err = t.checkoutOf(closed, now)
	}
	if err != nil {
		return p, err
	}
	p.currency, err = Currency(p.currency)
	switch {
	case err != nil:
		return p, err
	case p.amount < 0 || p.amount > MaxAmount: // a negative one would refill a budget
		return p, errors.New("its amount is negative or too large")
	case p.payee.ID == "":
		return p, errors.New("its merchant has no id")
	}
	return p, nil
}

func paymentOf(closed *link) (purchase, error) {
	var m struct {
		Checkout string   `json:"transaction_id"`
		Payee    merchant `json:"payee"`
		Sum      struct {
			Amount   *int64 `json:"amount"`
			Currency string `json:"currency"`
		} `json:"payment_amount"`
		Instrument instrument `json:"payment_instrument"`
		Provider   *provider  `json:"pisp"`
		Date       string     `json:"execution_date"`
	}
	if err := decode(closed.mandate, &m); err != nil {
		return purchase{}, err
	}
	if m.Sum.Amount == nil || m.Checkout == "" || m.Instrument.ID == "" {
		return purchase{}, errors.New("it needs payment_amount, transaction_id and payment_instrument")
	}
	return purchase{
		amount: *m.Sum.Amount, currency: m.Sum.Currency, payee: m.Payee, checkout: m.Checkout,
		instrument: m.Instrument, provider: m.Provider, date: m.Date,
	}, nil
}

// checkoutOf reads the merchant's own word on the cart. Signed by anyone else, it could hide what is bought.
func (t *Trust) checkoutOf(closed *link, now time.Time) (purchase, error) {
	var m struct {
		JWT  string `json:"checkout_jwt"`
		Hash string `json:"checkout_hash"`
	}
	if err := decode(closed.mandate, &m); err != nil {
		return purchase{}, err
	}
	signed, err := parseJWT(m.JWT)
	switch {
	case err != nil:
		return purchase{}, fmt.Errorf("checkout_jwt: %w", err)
	case m.Hash != hash(m.JWT):
		return purchase{}, errors.New("checkout_hash is not the hash of checkout_jwt")
	case !t.Merchants.signed(signed):
		return purchase{}, errors.New("checkout_jwt is not signed by a trusted merchant's key")
	}
	var c checkout
	if err := decode(signed.payload, &c); err != nil {
		return purchase{}, fmt.Errorf("checkout_jwt: %w", err)
	}
	if err := (common{Expiry: c.Expiry}).inForce(now); err != nil {
		return purchase{}, fmt.Errorf("checkout_jwt %w", err)
	}
	p, err := c.purchase()
	p.checkout = m.Hash
	return p, err
}

// A checkout is the payload of a checkout JWT, in the form of the Universal Commerce Protocol.
type checkout struct {
	Expiry   *float64 `json:"exp"`
	Merchant merchant `json:"merchant"`
	Currency string   `json:"currency"`
	Totals   Totals   `json:"totals"`
	Lines    []struct {
		Item     item  `json:"item"`
		Quantity int64 `json:"quantity"`
	} `json:"line_items"`
}

type item struct {
	ID    string `json:"id"`
	Title string `json:"title"`
}

func (c checkout) purchase() (purchase, error) {
	total, ok := c.Totals.Total()
	if !ok {
		return purchase{}, errors.New("the checkout must have exactly one total")
	}
	if len(c.Lines) > maxCartLines {
		return purchase{}, fmt.Errorf("the checkout has more than %d lines", maxCartLines)
	}
	p := purchase{amount: total, currency: c.Currency, payee: c.Merchant, cart: map[string]int64{}}
	for _, line := range c.Lines {
		if line.Item.ID == "" || !validQuantity(line.Quantity) {
			return p, errors.New("each line of the checkout needs an item's id, and a quantity of 1 or more")
		}
		p.cart[line.Item.ID] += line.Quantity
	}
	return p, nil
}

// validQuantity also keeps a sum of quantities from overflowing.
func validQuantity(n int64) bool { return n >= 1 && n <= MaxAmount }
