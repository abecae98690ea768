package proxy

import (
	"fmt"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

// credential gets what the agent is shown. Given the caller's own token, it could replay that wherever the caller is trusted.
func (c *Call) credential() (err error) {
	mode := c.agent.Credential.Mode
	if (mode == config.Exchange || mode == config.Forward) && c.from.Token == "" {
		return refuse(delegationDenied, "this agent can only be called in a chain that a user's token started")
	}
	var issued tokens.Issued
	switch mode {
	case config.Static:
		issued.Token = c.agent.Credential.Value
	case config.Forward:
		issued.Token = c.from.Token
	case config.ClientCredentials:
		issued, err = c.p.exchangers[c.agent.Name].ClientCredentials(c.ctx, c.card.TokenURL(), c.card.ClientScopes())
	case config.Exchange:
		issued, err = c.exchange()
	default:
		issued.Token, err = c.p.Keys.Mint(tokens.Mint{
			Issuer: c.p.Config.PublicURL, Audience: c.agent.URL, Agent: c.agent.Name,
			Sub: c.p.Verifier.Sub(c.from.Subject), Actors: c.from.Path, Handle: c.handle, Grant: c.grant,
		})
	}
	if err != nil {
		c.rec.Decision = "" // the agent is not reached, so the outcome is a refusal
		return refuse(unavailable, "hopguard could not get a narrow enough credential for the agent; the operator finds the cause under this call's id").because(err)
	}
	c.secret = issued.Token
	return nil
}

// rejected tells the operator what to change. The caller's own token is fine, and the caller is not told otherwise.
func (c *Call) rejected() error {
	if x := c.p.exchangers[c.agent.Name]; x != nil {
		x.Forget(c.secret)
	}
	advice := "check the values under `credential`"
	if c.agent.Credential.Mode == config.Minted {
		advice = "have it trust hopguard's keys; or set credential.mode to `exchange` if it checks your issuer's tokens, " +
			"`client_credentials` if it has an issuer of its own, or `static` if it wants a key"
	}
	return refuse(upstreamFailed, "the agent refused hopguard's credential; yours is fine, and the operator has been told").
		because(fmt.Errorf("%s rejected its %s credential: %s", c.agent.Name, c.agent.Credential.Mode, advice))
}
