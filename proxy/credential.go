package proxy

import (
	"context"
	"fmt"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

// needsUsersToken reports whether an agent's credential is made from the token that began the chain.
func needsUsersToken(a *config.Agent) bool {
	return a.Credential.Mode == config.Exchange || a.Credential.Mode == config.Forward
}

// credential returns what the target is shown. Given the caller's own token, it could replay that wherever the caller is trusted.
func (p *Proxy) credential(ctx context.Context, pm *permit) (string, error) {
	to, from := pm.target, pm.caller.Origin
	if pm.caller.Alone || to.Credential.Mode == config.NoCredential {
		return "", nil
	}
	if needsUsersToken(to.Agent.Agent) && from.Token == "" {
		return "", call.Refuse(call.DelegationDenied, "this agent can only be called in a chain that a user's token started")
	}
	var issued tokens.Issued
	var err error
	switch to.Credential.Mode {
	case config.Static:
		issued.Token = to.Credential.Value
	case config.Forward:
		issued.Token = from.Token
	case config.ClientCredentials:
		issued, err = p.exchangers[to.Name].ClientCredentials(ctx, to.card.TokenURL(), to.card.ClientScopes())
	case config.Exchange:
		issued, err = p.exchange(ctx, pm)
	default:
		issued.Token, err = p.Keys.Mint(tokens.Mint{
			Issuer: p.Config.PublicURL, Audience: to.URL, Agent: to.Name,
			Sub: p.Verifier.Sub(from.Subject), Actors: from.Path, Handle: pm.handle, Grant: pm.verdict.grant,
		})
	}
	if err != nil {
		return "", call.Refuse(call.Unavailable, "hopguard could not get a narrow enough credential for the agent; the operator finds the cause under this call's id").Because(err)
	}
	return issued.Token, nil
}

// rejected tells the operator what to change. The caller's own token is fine, and the caller is not told otherwise.
func (p *Proxy) rejected(to target, credential string) call.Refusal {
	if x := p.exchangers[to.Name]; x != nil {
		x.Forget(credential)
	}
	advice := "check the values under `credential`"
	if to.Credential.Mode == config.Minted {
		advice = "have it trust hopguard's keys; or set credential.mode to `exchange` if it checks your issuer's tokens, " +
			"`client_credentials` if it has an issuer of its own, or `static` if it wants a key"
	}
	return call.Refuse(call.UpstreamFailed, "the agent refused hopguard's credential; yours is fine, and the operator has been told").
		Because(fmt.Errorf("%s %s: %s", to.Name, call.RejectedCredential(to.Credential.Mode), advice))
}
