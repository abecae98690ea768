package config

import (
	"net/url"
	"regexp"
	"strings"
)

// SetURL sets a.URL and a.Query from a URL as the operator wrote it.
func (a *Agent) SetURL(raw string) {
	base, query, _ := strings.Cut(raw, "?")
	a.URL, a.Query = strings.TrimRight(base, "/"), strings.ReplaceAll(query, " ", "%20")
}

// FullURL returns the agent's url with its query. It is only for dialling.
func (a *Agent) FullURL() string {
	if a.Query == "" {
		return a.URL
	}
	return a.URL + "?" + a.Query
}

var secretParameter = regexp.MustCompile(`(?i)key|token|secret|sig|code|pass|auth`)

// longValue is the length from which a parameter of any name may be a secret.
const longValue = 16

// QuerySecrets returns the parts of the agent's query to redact from what agents
// say. It leaves out the likes of qualifier=production, which honest text has too.
func (a *Agent) QuerySecrets() []string {
	var secrets []string
	for pair := range strings.SplitSeq(a.Query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if secretParameter.MatchString(name) {
			decoded, _ := url.QueryUnescape(value) // "" if it is malformed, which is no secret
			secrets = append(secrets, value, decoded)
		} else if len(value) >= longValue {
			secrets = append(secrets, pair)
		}
	}
	return secrets
}
