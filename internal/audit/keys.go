package audit

import (
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/lestrrat-go/jwx/v3/jwk"
)

// trustedKeys are the keys that may have signed a checkpoint.
type trustedKeys struct {
	all       jwk.Set
	withdrawn map[string]bool // by key id
}

// parseKeys reads a JWK Set, and the keys that hopguard lists beside it under
// "withdrawn": checkpoints from before a withdrawal must still verify.
func parseKeys(jwks []byte) (trustedKeys, error) {
	all, err := jwk.Parse(jwks)
	if err != nil {
		return trustedKeys{}, err
	}
	var extra struct {
		Withdrawn []jsontext.Value `json:"withdrawn"`
	}
	if err := json.Unmarshal(jwks, &extra); err != nil {
		return trustedKeys{}, err
	}
	keys := trustedKeys{all, map[string]bool{}}
	for _, raw := range extra.Withdrawn {
		key, err := jwk.ParseKey(raw)
		if err != nil {
			return trustedKeys{}, err
		}
		if err := all.AddKey(key); err != nil {
			return trustedKeys{}, err
		}
		id, _ := key.KeyID()
		keys.withdrawn[id] = true
	}
	return keys, nil
}

// signedByWithdrawn takes a checkpoint that has been verified. Verification
// uses only the key that the header names, so that name can be believed.
func (k trustedKeys) signedByWithdrawn(signed string) bool {
	var header struct {
		KeyID string `json:"kid"`
	}
	encoded, _, _ := strings.Cut(signed, ".")
	return decodeSegment(encoded, &header) != nil || k.withdrawn[header.KeyID]
}
