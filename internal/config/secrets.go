package config

import "slices"

// Secrets returns every credential in the configuration, so that none is passed
// on in what an agent says.
func (c *Config) Secrets() []string {
	secrets := []string{c.Secret, c.Database, c.Console.ClientSecret, c.Approvals.Webhook}
	for _, is := range c.Issuers {
		secrets = append(secrets, is.Introspection.ClientSecret)
	}
	for _, a := range c.Agents {
		secrets = append(secrets, a.Identity.APIKey, a.Credential.ClientSecret, a.Credential.Value)
	}
	slices.Sort(secrets)
	return slices.DeleteFunc(slices.Compact(secrets), func(s string) bool { return s == "" })
}
