package proxy

import (
	"crypto/sha256"
	"crypto/x509"
	"net/http"
	"slices"

	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/tokens"
)

// identities finds the configured agent that a credential belongs to.
type identities struct {
	// By hash, so that the time of a lookup says nothing about a key.
	keys    map[[sha256.Size]byte]*targets.Agent
	sans    map[string]*targets.Agent
	subs    map[tokens.Subject]*targets.Agent // with no Issuer if only one is trusted
	clients map[tokens.Subject]*targets.Agent
}

func (ids *identities) add(a *targets.Agent) {
	id := a.Identity
	index(&ids.keys, id.APIKey, sha256.Sum256([]byte(id.APIKey)), a)
	index(&ids.sans, id.Certificate, id.Certificate, a)
	index(&ids.subs, id.Subject, tokens.Subject{Issuer: id.Issuer, ID: id.Subject}, a)
	index(&ids.clients, id.ClientID, tokens.Subject{Issuer: id.Issuer, ID: id.ClientID}, a)
}

func index[K comparable](m *map[K]*targets.Agent, configured string, key K, a *targets.Agent) {
	if configured == "" {
		return
	}
	if *m == nil {
		*m = map[K]*targets.Agent{}
	}
	(*m)[key] = a
}

func (ids *identities) byKey(key string) *targets.Agent {
	if len(ids.keys) == 0 {
		return nil
	}
	return ids.keys[sha256.Sum256([]byte(key))]
}

func (ids *identities) byCertificate(cert *x509.Certificate) *targets.Agent {
	names := slices.Concat(cert.DNSNames, cert.EmailAddresses)
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	for _, name := range names {
		if a := ids.sans[name]; a != nil {
			return a
		}
	}
	return nil
}

func byClaim(m map[tokens.Subject]*targets.Agent, issuer, id string) *targets.Agent {
	if a := m[tokens.Subject{Issuer: issuer, ID: id}]; a != nil {
		return a
	}
	return m[tokens.Subject{ID: id}]
}

// apiKey returns what the request has in the place where a card asks for a key.
func apiKey(r *http.Request, place targets.KeyPlace) string {
	switch place.In {
	case "query":
		return r.URL.Query().Get(place.Name)
	case "cookie":
		if cookie, err := r.Cookie(place.Name); err == nil {
			return cookie.Value
		}
		return ""
	}
	return r.Header.Get(place.Name)
}
