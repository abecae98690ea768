package config

import (
	"fmt"
	"os"

	"github.com/hopguard/hopguard/internal/mandate"
)

// Mandates says whose signatures on AP2 mandates are believed.
type Mandates struct {
	Roots []Root `yaml:"roots"`
	// A file of the keys that sign checkouts.
	Merchants string `yaml:"merchants" as:"path"`
	// Trust has the keys that were in those files when the configuration was loaded.
	Trust mandate.Trust
}

// A Root is the keys that sign mandates for one user, or for any.
type Root struct {
	JWKS string `yaml:"jwks" as:"path"`
	// With none, each mandate must name its user in `sub`.
	Subject string `yaml:"subject"`
	// Whose users they are, spelled as in Config.Issuers. Default: the only issuer.
	Issuer string `yaml:"issuer"`
}

// A Mandate says how the mandates for an agent are verified.
type Mandate struct {
	// What the last link's `aud` may be.
	Audience []string `yaml:"audience"`
}

// ReadMandateKeys reads a file of `mandates`.
func ReadMandateKeys(path string) (mandate.Keys, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	keys, err := mandate.ParseKeys(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return keys, nil
}

func (c *checker) mandates() {
	m := &c.cfg.Mandates
	for i := range m.Roots {
		root, key := &m.Roots[i], item("mandates.roots", i)
		if root.JWKS == "" {
			c.fail(key, "%s needs jwks, a file of the keys that sign mandates", key)
		}
		c.issuer(key+".issuer", &root.Issuer)
		m.Trust.Roots = append(m.Trust.Roots, mandate.Root{
			Keys: c.mandateKeys(key+".jwks", root.JWKS), User: mandate.User{Issuer: root.Issuer, ID: root.Subject},
		})
	}
	if m.Merchants != "" {
		m.Trust.Merchants = c.mandateKeys("mandates.merchants", m.Merchants)
	}
}

func (c *checker) mandateKeys(key, path string) mandate.Keys {
	keys, err := ReadMandateKeys(path)
	if err != nil {
		c.fail(key, "%s: %v", key, err)
	}
	return keys
}

func (c *checker) mandate(key string, audience []string) {
	if len(audience) == 0 {
		c.fail(key, "%s needs audience, or a mandate that was made for another party could be spent here\nhint: AP2's samples use credential-provider and merchant", key)
	}
	if len(c.cfg.Mandates.Roots) == 0 {
		c.fail(key, "%s needs mandates.roots, the keys that sign mandates\nhint: add `mandates: {roots: [{jwks: ./FILE, subject: USER}]}`", key)
	}
}

// MandateAudiences lists the audiences of all that takes mandates.
func (c *Config) MandateAudiences() (audiences []string) {
	for _, name := range c.Names() {
		if m := c.Agents[name].Mandate; m != nil {
			audiences = append(audiences, m.Audience...)
		}
	}
	return audiences
}
