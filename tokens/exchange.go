package tokens

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const (
	tokenTypePrefix = "urn:ietf:params:oauth:token-type:"
	// A token is not handed out in its last moments, when it could expire on the way.
	expiryMargin = 10 * time.Second
)

var (
	// ErrRefused means that an issuer would not give the token that was asked for.
	ErrRefused = errors.New("the issuer refused to give a token")
	// ErrWider means that an issuer gave a token that allows more than was asked for.
	ErrWider = errors.New("the issuer gave a wider token than was asked for")
)

// ExchangerOptions say where, and as whom, tokens for one agent are asked for.
type ExchangerOptions struct {
	// Issuer is the provider. Its URL may be empty if a token URL is known.
	Issuer Issuer
	// TokenURL replaces the endpoint that the issuer publishes.
	TokenURL string
	Client   Client
	// Audience is the agent's name at the issuer. An exchange needs one.
	Audience string
	// OnBehalfOf exchanges as Entra ID does, and not by RFC 8693.
	OnBehalfOf bool
	// IgnoreScopes are harmless scopes that the issuer adds unasked.
	IgnoreScopes Scopes
}

// An Exchanger gets tokens for one agent from an identity provider, and keeps
// them while they last. It is safe for concurrent use.
type Exchanger struct {
	options ExchangerOptions
	issuer  *issuer // nil if only a token URL is known
	profile *profile
	client  *http.Client
	cache   *otter.Cache[exchangeKey, Issued]
}

// An Exchange asks for a token that allows what Grant does.
type Exchange struct {
	// SubjectToken is the user's token, and Issuer is who made it.
	SubjectToken, Issuer string
	Grant                Grant
	// Share is part of the cache key. Two requests that differ in it, such as
	// those of two tasks, never get the same token.
	Share string
}

// Issued is a token from an identity provider.
type Issued struct {
	Token string
	// Expiry is the token's own, which may be later than the Grant's.
	Expiry time.Time
}

type exchangeKey struct {
	subjectToken           digest
	tokenURL, scope, share string
}

// NewExchanger returns an Exchanger. It sends no request.
func NewExchanger(o ExchangerOptions) (*Exchanger, error) {
	profile, err := newProfile(o.Issuer.Profile, o.Issuer.Claims)
	if err != nil {
		return nil, err
	}
	x := &Exchanger{options: o, profile: profile, client: newClient(o.Issuer.Roots)}
	if o.Issuer.URL != "" {
		x.issuer, err = newIssuer(o.Issuer)
		if err != nil {
			return nil, err
		}
	}
	if o.TokenURL != "" {
		if err := checkEndpoint(o.TokenURL); err != nil {
			return nil, fmt.Errorf("token_url: %w", err)
		}
	}
	x.cache = otter.Must(&otter.Options[exchangeKey, Issued]{
		MaximumSize: cachedTokens,
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[exchangeKey, Issued]) time.Duration {
			life := time.Until(e.Value.Expiry)
			return min(max(life-expiryMargin, life/2, time.Nanosecond), MaxHopLife)
		}),
	})
	return x, nil
}

// Exchange trades a user's token for one that is for the agent alone. Its
// errors are [ErrWider], [ErrRefused], [ErrUnavailable] or [ErrExpired].
func (x *Exchanger) Exchange(ctx context.Context, e Exchange) (Issued, error) {
	switch {
	case e.SubjectToken == "":
		return Issued{}, fmt.Errorf("%w: the chain has no user's token to exchange", ErrRefused)
	case x.issuer != nil && !SameIssuer(e.Issuer, x.issuer.URL):
		// One issuer must not be handed another's tokens, which it could replay.
		return Issued{}, fmt.Errorf("%w: the user's token is from %s, and the exchange is at %s", ErrRefused, e.Issuer, x.issuer.URL)
	case !time.Now().Before(e.Grant.Expiry()):
		return Issued{}, ErrExpired
	}
	key := exchangeKey{subjectToken: digestOf(e.SubjectToken), scope: e.Grant.Scopes().String(), share: e.Share}
	return x.cached(ctx, key, func(ctx context.Context) (Issued, error) {
		token, err := x.request(ctx, x.exchangeRequest(e), "")
		if err != nil {
			return Issued{}, err
		}
		if token.AccessToken == e.SubjectToken {
			return Issued{}, fmt.Errorf("%w: it is the user's own", ErrWider)
		}
		if err := x.checkNarrow(ctx, token, e.Grant); err != nil {
			return Issued{}, err
		}
		return issued(token)
	})
}

func (x *Exchanger) exchangeRequest(e Exchange) *clientcredentials.Config {
	scopes := e.Grant.Scopes().List()
	if x.profile.zitadelRoles {
		for i, scope := range scopes {
			scopes[i] = zitadelScope(scope)
		}
	}
	if !x.options.OnBehalfOf {
		return &clientcredentials.Config{Scopes: scopes, AuthStyle: oauth2.AuthStyleInHeader, EndpointParams: url.Values{
			"grant_type":           {"urn:ietf:params:oauth:grant-type:token-exchange"},
			"subject_token":        {e.SubjectToken},
			"subject_token_type":   {tokenTypePrefix + "access_token"},
			"requested_token_type": {tokenTypePrefix + "access_token"},
			"audience":             {x.options.Audience},
		}}
	}
	// Entra ID learns the audience from the scopes, so there must be one.
	if len(scopes) == 0 {
		scopes = []string{".default"}
	}
	for i, scope := range scopes {
		scopes[i] = x.resource() + strings.TrimPrefix(scope, x.resource())
	}
	return &clientcredentials.Config{Scopes: scopes, AuthStyle: oauth2.AuthStyleInParams, EndpointParams: url.Values{
		"grant_type":          {"urn:ietf:params:oauth:grant-type:jwt-bearer"},
		"assertion":           {e.SubjectToken},
		"requested_token_use": {"on_behalf_of"},
	}}
}

// resource is what Entra ID puts before the name of a scope.
func (x *Exchanger) resource() string { return strings.TrimSuffix(x.options.Audience, "/") + "/" }

// ClientCredentials returns hopguard's own token. tokenURL is the one that the
// agent's card names, and is used only if the options name no issuer and no
// token URL. Its errors are [ErrRefused] or [ErrUnavailable].
func (x *Exchanger) ClientCredentials(ctx context.Context, tokenURL string, scopes Scopes) (Issued, error) {
	return x.cached(ctx, exchangeKey{tokenURL: tokenURL, scope: scopes.String()}, func(ctx context.Context) (Issued, error) {
		config := &clientcredentials.Config{Scopes: scopes.List()}
		if x.options.Audience != "" {
			config.EndpointParams = url.Values{"audience": {x.options.Audience}}
		}
		token, err := x.request(ctx, config, tokenURL)
		if err != nil {
			return Issued{}, err
		}
		return issued(token)
	})
}

// Audience returns the agent's name at the issuer.
func (x *Exchanger) Audience() string { return x.options.Audience }

// OwnToken returns a token of the exchanging client itself, for a request that is
// made for no user. Like an exchanged one, it must be for the agent alone, and
// it may have no scope but those that are ignored.
func (x *Exchanger) OwnToken(ctx context.Context) (Issued, error) {
	return x.cached(ctx, exchangeKey{share: "own"}, func(ctx context.Context) (Issued, error) {
		config := &clientcredentials.Config{EndpointParams: url.Values{"audience": {x.options.Audience}}}
		if x.options.OnBehalfOf {
			config = &clientcredentials.Config{Scopes: []string{x.resource() + ".default"}, AuthStyle: oauth2.AuthStyleInParams}
		}
		token, err := x.request(ctx, config, "")
		if err != nil {
			return Issued{}, err
		}
		if err := x.checkNarrow(ctx, token, Grant{}); err != nil {
			return Issued{}, err
		}
		return issued(token)
	})
}

// Forget drops a token that the agent has rejected, so that the next call gets
// a new one.
func (x *Exchanger) Forget(token string) {
	for key, t := range x.cache.All() {
		if t.Token == token {
			x.cache.Invalidate(key)
		}
	}
}

// cached returns the token that is cached under key, or else calls get once for
// all who are waiting for it.
func (x *Exchanger) cached(ctx context.Context, key exchangeKey, get func(context.Context) (Issued, error)) (Issued, error) {
	return x.cache.Get(ctx, key, otter.LoaderFunc[exchangeKey, Issued](func(ctx context.Context, _ exchangeKey) (Issued, error) {
		// Others may be waiting for this token, so one caller may not cancel it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*issuerTimeout)
		defer cancel()
		return get(ctx)
	}))
}

func (x *Exchanger) request(ctx context.Context, config *clientcredentials.Config, cardURL string) (*oauth2.Token, error) {
	config.ClientID, config.ClientSecret = x.options.Client.ID, x.options.Client.Secret
	config.TokenURL = cmp.Or(x.options.TokenURL, cardURL)
	if x.options.TokenURL == "" && x.issuer != nil {
		p, err := x.issuer.keys.get(ctx, time.Now())
		if err != nil {
			return nil, err
		}
		config.TokenURL = p.TokenURL
		if x.options.OnBehalfOf || x.profile.entraEndpoint {
			config.TokenURL = entraV2(p.TokenURL)
		}
	}
	if err := checkEndpoint(config.TokenURL); err != nil {
		return nil, fmt.Errorf("%w: set credential.token_url, since the token endpoint %w", ErrRefused, err)
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, x.client))
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The error's own message has the whole body, which may echo the user's token.
		kind, status := ErrRefused, answer.Response.StatusCode
		if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
			kind = ErrUnavailable
		}
		return nil, fmt.Errorf("%w: %s answered HTTP %d, error %.40q", kind, config.TokenURL, status, answer.ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return token, nil
}

// issued checks that token can be sent as a bearer token, and finds its expiry.
func issued(token *oauth2.Token) (Issued, error) {
	kind, _ := token.Extra("issued_token_type").(string)
	if token.Type() != "Bearer" || kind != "" && kind != tokenTypePrefix+"access_token" && kind != tokenTypePrefix+"jwt" {
		return Issued{}, fmt.Errorf("%w: what it gave is not a bearer access token", ErrRefused)
	}
	if len(token.AccessToken) > maxToken || strings.ContainsFunc(token.AccessToken, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return Issued{}, fmt.Errorf("%w: what it gave does not fit in a header", ErrRefused)
	}
	t, _ := splitJWT(token.AccessToken)
	expiry, _ := object(t.payload).date("exp") // zero unless it is a JWT that says
	expiry = cmp.Or(expiry, token.Expiry, time.Now().Add(assumedLife))
	if !time.Now().Before(expiry) {
		return Issued{}, fmt.Errorf("%w: the token that it gave has already expired", ErrRefused)
	}
	return Issued{token.AccessToken, expiry}, nil
}
