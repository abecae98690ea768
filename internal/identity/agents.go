package identity

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"slices"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

// A Directory finds the configured agent that a credential belongs to.
type Directory struct {
	names map[string]*config.Agent
	// By hash, so that the time of a lookup says nothing about a key.
	keys     map[[sha256.Size]byte]*config.Agent
	sans     map[string]*config.Agent
	subjects map[tokens.Subject]*config.Agent // with no Issuer if only one is trusted
	clients  map[tokens.Subject]*config.Agent
}

// NewDirectory indexes the agents by their identities.
func NewDirectory(agents map[string]*config.Agent) Directory {
	d := Directory{
		names: agents, keys: map[[sha256.Size]byte]*config.Agent{}, sans: map[string]*config.Agent{},
		subjects: map[tokens.Subject]*config.Agent{}, clients: map[tokens.Subject]*config.Agent{},
	}
	for _, a := range agents {
		id := a.Identity
		if id.APIKey != "" {
			d.keys[sha256.Sum256([]byte(id.APIKey))] = a
		}
		if id.Certificate != "" {
			d.sans[id.Certificate] = a
		}
		if id.Subject != "" {
			d.subjects[tokens.Subject{Issuer: id.Issuer, ID: id.Subject}] = a
		}
		if id.ClientID != "" {
			d.clients[tokens.Subject{Issuer: id.Issuer, ID: id.ClientID}] = a
		}
	}
	return d
}

// HasKeys reports whether any agent is known by a key.
func (d Directory) HasKeys() bool { return len(d.keys) > 0 }

func (d Directory) byKey(key string) *config.Agent {
	if !d.HasKeys() {
		return nil
	}
	return d.keys[sha256.Sum256([]byte(key))]
}

func (d Directory) byCertificate(cert *x509.Certificate) *config.Agent {
	names := slices.Concat(cert.DNSNames, cert.EmailAddresses)
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	for _, name := range names {
		if a := d.sans[name]; a != nil {
			return a
		}
	}
	return nil
}

// bySubject returns the agent that a subject is, under its id or the one that it has inherited.
func (d Directory) bySubject(s tokens.Subject, inherited string) *config.Agent {
	return cmp.Or(byClaim(d.subjects, s.Issuer, s.ID), byClaim(d.subjects, s.Issuer, inherited))
}

// byClient returns the agent that a token was issued to.
func (d Directory) byClient(token *tokens.Principal) *config.Agent {
	return byClaim(d.clients, token.Subject.Issuer, token.ClientID)
}

func byClaim(m map[tokens.Subject]*config.Agent, issuer, id string) *config.Agent {
	if a := m[tokens.Subject{Issuer: issuer, ID: id}]; a != nil {
		return a
	}
	return m[tokens.Subject{ID: id}]
}
