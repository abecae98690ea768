package proxy

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/store"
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

// exchange asks the issuer, and remembers the token as this agent's, so that it can continue the chain and never start one.
func (c *Call) exchange() (tokens.Issued, error) {
	request := tokens.Exchange{SubjectToken: c.from.Token, Issuer: c.from.Subject.Issuer, Grant: c.grant}
	if c.handle != "" {
		request.Share = fmt.Sprintf("%x", c.task.Handle)
	}
	issued, err := c.p.exchangers[c.agent.Name].Exchange(c.ctx, request)
	if err != nil {
		return issued, err
	}
	if issued.Token == c.from.Token {
		return issued, errors.New("the issuer gave back the caller's own token")
	}
	key := c.p.issuedKey(issued.Token)
	if _, err := c.lookup(store.Query{Holders: []store.Key{key}}); err != nil {
		return issued, err
	}
	for agent, handle := range c.marked(key, markIssued) {
		// Some issuers answer from a cache. With one token for two tasks, the agent's calls could join the wrong one.
		if t := c.p.openHandle(agent, string(handle)); agent != c.agent.Name || c.handle != "" && (t == nil || t.ID != c.task.Handle) {
			c.p.exchangers[c.agent.Name].Forget(issued.Token)
			return issued, errors.New("the issuer gave the same token for two tasks; link this agent by `identity` and baggage, with another credential.mode")
		}
		return issued, nil
	}
	// The token may outlast the grant, and an issuer may take it for longer than it said.
	c.mark(key, markIssued+c.agent.Name, []byte(c.handle), issued.Expiry.Add(24*time.Hour))
	return issued, c.commit(false)
}

// issuedKey leaves out a JWT's signature, which an agent could spell another way to pass the token off as a user's.
func (p *Proxy) issuedKey(token string) store.Key {
	if strings.HasPrefix(token, "ey") && strings.Count(token, ".") == 2 {
		token = token[:strings.LastIndexByte(token, '.')]
	}
	return p.key("issued", token)
}

// exchangedFor returns the agent that hopguard got this token for, or nil.
func (c *Call) exchangedFor(token string) (*tokens.Hop, error) {
	if !c.p.exchanges {
		return nil, nil
	}
	key := c.p.issuedKey(token)
	if _, err := c.lookup(store.Query{Holders: []store.Key{key}}); err != nil {
		return nil, err
	}
	for agent, handle := range c.marked(key, markIssued) {
		return &tokens.Hop{Agent: agent, Handle: string(handle)}, nil
	}
	return nil, nil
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
