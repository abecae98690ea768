package mandate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lestrrat-go/jwx/v3/jwk"
)

// checkChain verifies each link after the first, and returns the kind that they all have.
func checkChain(links []*link) (Kind, error) {
	// A hop that passed for a root would shed the limits of the links before it.
	if root := links[0]; root.claims.LinkHash != nil || root.claims.JWTHash != nil {
		return "", errors.New("its first link continues another, which is missing")
	}
	last := links[len(links)-1]
	for i, l := range links[1:] {
		if err := checkHop(links[i], l, l == last); err != nil {
			return "", fmt.Errorf("%s: %w", l.name, err)
		}
	}
	kind, known := map[string]Kind{"mandate.payment.1": Payment, "mandate.checkout.1": Checkout}[last.terms.Type]
	if !known {
		return "", errors.New("its last link is not a closed mandate: vct must be mandate.payment.1 or mandate.checkout.1")
	}
	if slices.ContainsFunc(links, func(l *link) bool { return l.claims.Constraints != nil }) {
		return "", errors.New("it has constraints outside of its mandates")
	}
	if last.terms.Holder != nil || last.claims.Holder != nil || last.terms.Constraints != nil {
		return "", errors.New("its last link is closed, and so may have neither cnf nor constraints")
	}
	for _, l := range links[:len(links)-1] {
		if open := "mandate." + string(kind) + ".open.1"; l.mandate != nil && l.terms.Type != open {
			return "", fmt.Errorf("%s: its vct must be %s", l.name, open)
		}
	}
	return kind, nil
}

func checkHop(before, l *link, last bool) error {
	holder := before.terms.Holder
	if before.mandate == nil {
		holder = before.claims.Holder
	}
	if holder == nil {
		return errors.New("the link before it names no key in cnf")
	}
	parsed, err := jwk.ParseKey(holder.Key)
	if err != nil {
		return errors.New("the link before it has no JWK in cnf")
	}
	if k, ok := ecdsaKey(parsed); !ok || !k.signed(l.jwt) {
		return errors.New("it is not signed by the key that the link before it names")
	}

	wantType := "kb+sd-jwt+kb"
	if last {
		wantType = "kb+sd-jwt"
	}
	switch c := l.claims; {
	case strings.Replace(l.header.Type, "kb-", "kb+", 1) != wantType: // the SDK takes both spellings
		return fmt.Errorf("its typ must be %s", wantType)
	case c.IssuedAt == nil || c.Audience == nil || c.Nonce == "":
		return errors.New("it needs iat, aud and nonce")
	case (c.LinkHash == nil) == (c.JWTHash == nil):
		return errors.New("it needs either sd_hash or issuer_jwt_hash")
	case c.LinkHash != nil && *c.LinkHash != hash(before.text), c.JWTHash != nil && *c.JWTHash != hash(before.compact):
		return errors.New("it was made for another link than the one before it")
	}
	return nil
}

// checkAudience keeps a mandate that was given to one party from being spent at another.
func checkAudience(last *link, want []string) (detail string, err error) {
	detail, err = "the user signed it directly, for no one receiver", errNotChecked
	for _, c := range last.commons() {
		switch {
		case c.Audience == nil:
		case want == nil:
			detail = fmt.Sprintf("it is for %q, and no audience was given to compare", *c.Audience)
		case !slices.Contains(want, *c.Audience):
			return "", fmt.Errorf("it is not for %s", strings.Join(want, " or "))
		default:
			detail, err = fmt.Sprintf("it is for %q", *c.Audience), nil
		}
	}
	return detail, err
}

// skew is how far ahead a signer's clock may be, as in AP2's SDK. An expiry gets no such grace.
const skew = 5 * time.Minute

// checkTimes returns when the chain expires, and notes in each link when that does.
func checkTimes(links []*link, now time.Time) (expires time.Time, err error) {
	signedByUser := links[slices.IndexFunc(links, func(l *link) bool { return l.mandate != nil })]
	if signedByUser.claims.Expiry == nil && signedByUser.terms.Expiry == nil {
		// It could be spent for ever, and its uses could never be forgotten.
		err = fmt.Errorf("%s has no exp", signedByUser.name)
	}
	expires = moment(latest)
	for _, l := range links {
		if l == signedByUser { // a credential may show its exp one time and withhold it the next
			expires = moment(latest)
		}
		for _, c := range l.commons() {
			if problem := c.inForce(now); problem != nil && err == nil {
				err = fmt.Errorf("%s %w", l.name, problem)
			}
			if c.Expiry != nil && moment(*c.Expiry).Before(expires) {
				expires = moment(*c.Expiry)
			}
		}
		l.expires = expires
	}
	return expires, err
}

func (c common) inForce(now time.Time) error {
	if c.Expiry != nil && !now.Before(moment(*c.Expiry)) {
		return errors.New("has expired")
	}
	for _, start := range [...]*float64{c.IssuedAt, c.NotBefore} {
		if start != nil && moment(*start).After(now.Add(skew)) {
			return errors.New("is not valid yet")
		}
	}
	return nil
}

// latest is the end of the year 9999. Later times count as that, so that none overflows.
const latest = 253402300799

func moment(seconds float64) time.Time {
	return time.Unix(int64(min(max(seconds, 0), latest)), 0).UTC()
}
