package targets

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

// cardCredentials returns what to show an agent that keeps its card from
// strangers. No user is involved, so it is always a credential of hopguard's own.
func (a *Agent) cardCredentials(ctx context.Context) ([]cardverify.Credential, error) {
	var token string
	var err error
	switch a.Credential.Mode {
	case config.Static:
		return a.staticCredentials(), nil
	case config.Minted:
		token, err = ownToken(a.set.keys.Keyring, a.mint(), nil)
	case config.ClientCredentials:
		token, err = a.clientToken(ctx)
	case config.Exchange:
		token, err = a.exchangeClientToken(ctx)
	default:
		err = errors.New("in this `credential.mode` there is only a user's token, and the card is fetched for no user")
	}
	if err != nil {
		return nil, err
	}
	return []cardverify.Credential{func(r *http.Request) { present(r, cardverify.Scheme{}, token) }}, nil
}

// staticCredentials lists the places to try a fixed secret in. The card would
// name the right one, but it has yet to be read.
func (a *Agent) staticCredentials() []cardverify.Credential {
	schemes := []cardverify.Scheme{{}, {In: "header", Param: "X-API-Key"}}
	if strings.Contains(a.Credential.Value, ":") {
		schemes = append(schemes, cardverify.Scheme{Kind: cardverify.Basic})
	}
	if header := a.Credential.Header; header != "" {
		schemes = []cardverify.Scheme{{In: "header", Param: header}}
	}
	var all []cardverify.Credential
	for _, scheme := range schemes {
		all = append(all, func(r *http.Request) { present(r, scheme, a.Credential.Value) })
	}
	return all
}

// clientToken gets hopguard's own token from a third party's issuer. What the
// configuration leaves open is taken from the card in force, if there is one.
func (a *Agent) clientToken(ctx context.Context) (string, error) {
	exchanger, err := a.exchanger()
	if err != nil {
		return "", err
	}
	tokenURL, scopes := "", tokens.NewScopes(a.Credential.Scopes...)
	if card := a.Card(); card != nil {
		tokenURL, scopes = card.TokenURL(), card.ClientScopes()
	}
	issued, err := exchanger.ClientCredentials(ctx, tokenURL, scopes)
	return issued.Token, err
}

// exchangeClientToken gets a token for hopguard's exchange client itself.
func (a *Agent) exchangeClientToken(ctx context.Context) (string, error) {
	exchanger, err := a.exchanger()
	if err != nil {
		return "", err
	}
	// The token belongs to no chain. If hopguard took it from callers, any agent
	// could get one by refusing its card, and then call others free of its limits.
	for _, other := range a.set.all {
		if strings.TrimSuffix(other.Audience, "/") == strings.TrimSuffix(exchanger.Audience(), "/") {
			return "", fmt.Errorf("a token for `credential.audience` would also open the agent %s: give one of them another audience", other.Name)
		}
	}
	issued, err := exchanger.OwnToken(ctx)
	return issued.Token, err
}
