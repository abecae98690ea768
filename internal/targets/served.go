package targets

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
	"github.com/hopguard/hopguard/tokens"
)

type served struct {
	keyID string
	body  []byte
	etag  string
}

// Served returns the public card for callers that reach hopguard at base, or nil
// if it cannot be signed. The body is shared, and must not be modified.
//
// It has the fields of both versions. A client of 0.3 cannot be told from one of
// 1.0 that leaves out A2A-Version, and the JS SDK needs both to verify the schemes.
func (c *Card) Served(base string) (body []byte, etag string) {
	keyID := c.agent.set.keys.Current()
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.served[base]; s.keyID == keyID {
		return s.body, s.etag
	}
	front := c.front(base, cardverify.Hybrid)
	for _, requirements := range c.source.Security.Skills {
		var offer cardverify.Requirement
		if gates := c.agent.gatesOf(requirements, true); len(gates) > 0 && !c.agent.thirdParty() {
			offer = c.offer(c.through(gates, way{}))
		}
		front.Skills = append(front.Skills, offer)
	}
	// A signature differs each time it is made. The ETag is a hash of what is signed, so that replicas agree on it.
	sum, sign := sha256.New(), front.Sign
	front.Sign = func(payload []byte) (string, string, error) {
		sum.Write(payload)
		return sign(payload)
	}
	body, err := c.source.Rewrite(front)
	if err != nil {
		c.agent.set.log.Error("cannot sign the card", "agent", c.agent.Name, "cause", err)
		return nil, ""
	}
	sum.Write([]byte(keyID))
	s := served{keyID, body, fmt.Sprintf(`W/"%x"`, sum.Sum(nil)[:16])}
	c.served[base] = s
	return s.body, s.etag
}

var dialects = map[wire.Dialect]cardverify.Dialect{wire.V1: cardverify.V10, wire.JSONRPC03: cardverify.V03, wire.REST03: cardverify.Proto03}

// Extended checks the card that the agent gave an authenticated caller, and rewrites
// it in the dialect d. That card may differ for each caller, so it is not pinned.
// The endpoints and the security in the result are those of the public card,
// because they are what hopguard enforces. The call's secrets are redacted.
func (c *Card) Extended(raw []byte, d wire.Dialect, base string, secrets ...string) ([]byte, error) {
	card, err := c.verifyExtended(raw)
	if err != nil {
		return nil, err
	}
	if err := c.agent.acceptable(pin{Signed: c.source.Signature != nil}, card); err != nil {
		return nil, err
	}
	return card.Rewrite(c.front(base, dialects[d], secrets...))
}

func (c *Card) verifyExtended(raw []byte) (*cardverify.Card, error) {
	if signature := c.source.Signature; signature != nil {
		return c.agent.Source.Reverify(raw, signature.Key)
	}
	ctx, cancel := context.WithTimeout(context.Background(), FetchTimeout)
	defer cancel()
	return c.agent.Source.Verify(ctx, raw)
}

func (c *Card) front(base string, d cardverify.Dialect, secrets ...string) cardverify.Front {
	a, cfg := c.agent, c.agent.set.cfg
	secrets = append(secrets, a.Credential.Value, a.Credential.ClientSecret, a.Identity.APIKey)
	secrets = append(secrets, a.QuerySecrets()...)
	cleaner := sanitize.New(sanitize.Options{ImageHosts: cfg.ImageHosts, Secrets: slices.DeleteFunc(secrets, func(s string) bool { return s == "" })})
	front := cardverify.Front{
		Dialect:    d,
		URL:        base + strings.TrimPrefix(a.PublicURL, cfg.PublicURL),
		Interfaces: c.servedInterfaces(),
		Security:   c.Needs(),
		Clean: func(text string) string {
			text, _ = cleaner.Clean(text)
			return text
		},
		Sign: func(payload []byte) (string, string, error) {
			return a.set.keys.SignDetached(base+tokens.JWKSPath, payload)
		},
	}
	if !cfg.Single {
		front.GRPCTenant = a.Name
	}
	return front
}
