package tokens

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	// How long an issuer's answer about an opaque token is believed.
	introspectionLife = 30 * time.Second
	// Without a bound, a flood of made-up tokens would be a flood at the issuer.
	maxIntrospections = 16
	// The life of a token whose issuer does not say when it ends.
	assumedLife = 5 * time.Minute
)

// verifyOpaque asks the issuer about a token. A refusal is an answer too, and is
// remembered like any other.
func (i *issuer) verifyOpaque(ctx context.Context, raw string, now time.Time) (*verified, error) {
	c, answer, err := i.introspect(ctx, raw, now)
	if err != nil {
		return nil, err
	}
	v := &verified{until: now.Add(introspectionLife)}
	switch kind := strings.ToLower(c.first("token_type")); {
	case string(c["active"]) != "true":
		v.refusal = errors.New("the issuer says that the token is not active")
	case c.find("iss") != nil && !namesIssuer(c.first("iss"), i.URL):
		v.refusal = errUntrusted
	case kind != "" && kind != "bearer" && kind != "access_token", !c.fits(isAccess) && c.fits(standard.notAccess):
		// Issuers also report refresh and ID tokens as active.
		v.refusal = errNotAccess
	default:
		v.principal, v.refusal = i.principal(c, answer, now)
		if v.refusal != nil {
			break
		}
		v.principal.Opaque = true
		if v.principal.Expiry.IsZero() {
			v.principal.Expiry = now.Add(assumedLife)
		}
	}
	return v, nil
}

// introspect makes the request of RFC 7662. Its errors are [ErrUnavailable].
func (i *issuer) introspect(ctx context.Context, raw string, now time.Time) (claims, []byte, error) {
	// Others may be waiting for this answer, so one caller may not cancel it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), issuerTimeout)
	defer cancel()
	p, err := i.keys.get(ctx, now)
	if err != nil {
		return nil, nil, err
	}
	answer, err := i.ask(ctx, p.IntrospectURL, raw)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: introspection at %s: %w", ErrUnavailable, i.URL, err)
	}
	c, err := parseClaims(answer)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: introspection at %s: %w", ErrUnavailable, i.URL, err)
	}
	return c, answer, nil
}

func (i *issuer) ask(ctx context.Context, endpoint, raw string) ([]byte, error) {
	if err := checkEndpoint(endpoint); err != nil {
		return nil, fmt.Errorf("its introspection_endpoint: %w", err)
	}
	form := url.Values{"token": {raw}, "token_type_hint": {"access_token"}}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.SetBasicAuth(url.QueryEscape(i.Introspection.ID), url.QueryEscape(i.Introspection.Secret))
	select {
	case i.asking <- struct{}{}:
		defer func() { <-i.asking }()
		return fetch(i.client, r)
	case <-ctx.Done():
		return nil, errors.New("too many tokens are waiting for an answer")
	}
}
