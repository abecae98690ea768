package proxy

import (
	"encoding/base64"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

// An exchanged token looks like a user's. Taken for one, it would start a fresh chain,
// free of its limits. So hopguard remembers each, as one that can only continue its agent's.
type exchanged struct {
	Handle string    `json:"handle"`
	Sum    call.Key  `json:"sum"` // of the whole token
	Expiry time.Time `json:"expiry"`
	agent  string
}

func (c *Call) exchange() (tokens.Issued, error) {
	request := tokens.Exchange{SubjectToken: c.from.Token, Issuer: c.from.Subject.Issuer, Grant: c.grant}
	if c.handle != "" {
		request.Share = c.gives.Hex()
	}
	issued, err := c.p.exchangers[c.agent.Name].Exchange(c.ctx, request)
	if err != nil {
		return issued, err
	}
	key := c.p.issuedKey(issued.Token)
	if key == c.p.issuedKey(c.from.Token) {
		return issued, errors.New("the issuer gave back the caller's own token")
	}
	known, err := c.findExchanged(key)
	if err != nil {
		return issued, err
	}
	if known != nil {
		// Some issuers answer from a cache. With one token for two tasks, the agent's calls could join the wrong one.
		if t := c.p.openHandle(known.Handle); known.agent != c.agent.Name || c.handle != "" && (t == nil || t.ID != c.gives) {
			c.p.exchangers[c.agent.Name].Forget(issued.Token)
			return issued, errors.New("the issuer gave the same token for two tasks; link this agent by `identity` and baggage, with another credential.mode")
		}
		return issued, nil
	}
	value, err := json.Marshal(exchanged{Handle: c.handle, Sum: c.p.key("token", issued.Token), Expiry: issued.Expiry})
	if err != nil {
		return issued, err
	}
	c.mark(key, markIssued+c.agent.Name, value, issued.Expiry.Add(24*time.Hour)) // an issuer may take it for longer than it said
	return issued, c.commit(false)
}

// issuedKey is of a JWT's claims alone: an agent could spell the rest another way that its issuer still accepts.
func (p *Proxy) issuedKey(token string) call.Key {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		if claims, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "=")); err == nil && strings.HasPrefix(string(claims), `{"`) {
			return p.key("issued", string(claims))
		}
	}
	return p.key("issued", token)
}

func (c *Call) findExchanged(key call.Key) (*exchanged, error) {
	if _, err := c.lookup(store.Query{Holders: []call.Key{key}}); err != nil {
		return nil, err
	}
	for agent, value := range c.marked(key, markIssued) {
		x := &exchanged{agent: agent}
		return x, json.Unmarshal(value, x)
	}
	return nil, nil
}

// showExchanged takes the token if hopguard got it for an agent, and reports whether it did.
func (c *Call) showExchanged(token string) (bool, error) {
	if len(c.p.exchangeClients) == 0 {
		return false, nil
	}
	x, err := c.findExchanged(c.p.issuedKey(token))
	if x == nil || err != nil {
		return false, err
	}
	if x.Sum != c.p.key("token", token) || time.Now().After(x.Expiry) {
		return true, errBadToken.because(errors.New("an exchanged token has been altered, or has expired"))
	}
	return true, c.showHop(&tokens.Hop{Agent: x.agent, Handle: x.Handle})
}
