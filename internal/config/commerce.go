package config

import (
	"fmt"
	"os"
	"slices"

	"github.com/hopguard/hopguard/internal/acp"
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

// A ToolMandate says the same for a tool, and which of its arguments must equal the mandate's.
type ToolMandate struct {
	Audience []string `yaml:"audience"`
	// The argument that has the mandate.
	In string `yaml:"in"`
	// The argument that has the amount, in whole units or in minor ones.
	Amount      string `yaml:"amount"`
	MinorAmount string `yaml:"minor_amount"`
	Currency    string `yaml:"currency"`
	// The argument that has the payee's id.
	Payee string `yaml:"payee"`
}

// MandateOf returns how the mandates for an agent or one of a server's tools are verified, or nil if they are not.
func (a *Agent) MandateOf(tool string) *ToolMandate {
	switch {
	case a.MCP != nil:
		return a.MCP.Tool(tool).Mandate
	case a.Mandate != nil:
		return &ToolMandate{Audience: a.Mandate.Audience}
	}
	return nil
}

// TakesMandates reports whether it has `mandate`, or a tool that has.
func (a *Agent) TakesMandates() bool { return a.Mandate != nil || a.MCP != nil && a.MCP.takesMandates }

// Sells reports whether it is a server with `profile: acp`.
func (a *Agent) Sells() bool { return a.MCP != nil && a.MCP.Profile == acp.Profile }

// profileTool returns the settings of a tool as far as the operator gives none.
func (s *Server) profileTool(name string) *Tool {
	step, known := acp.Tools[name]
	switch {
	case s.Profile == acp.Profile && known:
		return &Tool{SideEffects: step.Spends}
	case s.Profile == acp.Profile && name == acp.NotServed:
		return &Tool{SideEffects: true, Hidden: true}
	}
	return DefaultTool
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

func (c *checker) toolMandate(key string, m *ToolMandate, s *Server) {
	s.takesMandates = true
	c.mandate(key, m.Audience)
	switch {
	case s.Profile != "":
		c.fail(key, "%s cannot go with profile: %s, whose tools take no mandate", key, s.Profile)
	case m.In == "":
		c.fail(key, "%s needs `in`, the name of the argument that has the mandate", key)
	case m.Amount != "" && m.MinorAmount != "":
		c.fail(key, "%s takes amount or minor_amount, and not both\nhint: amount is for an argument such as 19.99, and minor_amount for one such as 1999", key)
	}
	named := map[string]bool{}
	for _, name := range []string{m.In, m.Amount, m.MinorAmount, m.Currency, m.Payee} {
		if name != "" && named[name] {
			c.fail(key, "%s names the argument %q twice", key, name)
		}
		named[name] = true
	}
}

// MandateAudiences lists the audiences of all that takes mandates.
func (c *Config) MandateAudiences() (audiences []string) {
	for _, name := range c.Names() {
		if m := c.Agents[name].Mandate; m != nil {
			audiences = append(audiences, m.Audience...)
		}
	}
	for _, server := range c.MCP {
		for _, tool := range server.Tools {
			if tool.Mandate != nil {
				audiences = append(audiences, tool.Mandate.Audience...)
			}
		}
	}
	slices.Sort(audiences)
	return slices.Compact(audiences)
}
