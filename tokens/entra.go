package tokens

import "strings"

// entraV2 returns Entra ID's v2.0 token endpoint in place of its v1 one, which
// is what the issuer of v1 tokens publishes. Only v2.0 takes `scope`. It
// exchanges tokens of both versions, and the API that a token is for decides
// which version comes back.
func entraV2(tokenURL string) string {
	if tenant, v1 := strings.CutSuffix(tokenURL, "/oauth2/token"); v1 {
		return tenant + "/oauth2/v2.0/token"
	}
	return tokenURL
}
