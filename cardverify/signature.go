package cardverify

import (
	"cmp"
	"context"
	"crypto"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/lestrrat-go/jwx/v3/jwa"
	"github.com/lestrrat-go/jwx/v3/jwk"
	"github.com/lestrrat-go/jwx/v3/jws"
)

// A Signature is the signature of a card that verified.
type Signature struct {
	KeyID      string
	Key        []byte // the public JWK
	Thumbprint string // of the key, by RFC 7638
	Listed     bool   // the key is one of Options.Keys
	Form       string // which SDK's way of signing; only "served" covers the whole card
}

type (
	keySet    = jwk.Set
	keyFinder func(jku string) (keySet, error)
)

// Public-key algorithms only: with HMAC, anyone who has the JWK could sign.
var algorithms = []string{"ES256", "ES384", "ES512", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "EdDSA"}

const maxSignatures = 16

func parseKeys(raw []byte) (keySet, error) {
	keys, err := jwk.Parse(trimBOM(raw), jwk.WithStrictKeySetParsing(false))
	if err != nil || keys.Len() == 0 {
		return nil, errors.New(`the card's keys are not a JWK Set: want {"keys": [...]} with at least one key`)
	}
	return keys, nil
}

// keysAtJKU fetches the keys that a signature's jku points to, but only from the card's
// own origin. A forger could otherwise sign a card and point to a key of their own.
func (s *Source) keysAtJKU(ctx context.Context) keyFinder {
	fetched := map[string][]byte{}
	return func(jku string) (keySet, error) {
		const hint = "give the signer's keys as `card.jwks` or --jwks"
		if jku == "" || s.url == nil {
			return nil, errors.New("no key to verify it with; " + hint)
		}
		u, err := s.here(jku)
		if err != nil {
			return nil, fmt.Errorf("its jku is not believed: %w; %s", err, hint)
		}
		if fetched[jku] == nil {
			fetched[jku], err = s.get(ctx, u)
			if err != nil {
				return nil, fmt.Errorf("its jku: %w", errors.Unwrap(err))
			}
		}
		return parseKeys(fetched[jku])
	}
}

// checkSignatures returns the signature that covers most, and what it covers.
// It returns nothing for a card that neither has nor needs one.
func (s *Source) checkSignatures(field any, forms iter.Seq[form], keysAt keyFinder) (*Signature, object, error) {
	entries, ok := field.([]any)
	switch {
	case !ok && field != nil:
		return nil, nil, errors.New(`"signatures" is not a list`)
	case len(entries) > maxSignatures:
		return nil, nil, fmt.Errorf("more than %d signatures", maxSignatures)
	case len(entries) == 0 && s.keys != nil:
		return nil, nil, errors.New("the card is unsigned, and `card.jwks` or --jwks makes a signature mandatory")
	case len(entries) == 0:
		return nil, nil, nil
	}
	if s.keys != nil {
		keysAt = func(string) (keySet, error) { return s.keys, nil }
	}
	var candidates []*candidate
	var unusable error
	for _, entry := range entries {
		if c, err := newCandidate(as[object](entry), keysAt); err != nil {
			unusable = cmp.Or(unusable, err)
		} else {
			candidates = append(candidates, c)
		}
	}
	if len(candidates) == 0 {
		return nil, nil, fmt.Errorf("no signature verifies: %w", unusable)
	}
	for f := range forms {
		for _, c := range candidates {
			if _, err := jws.Verify(c.compact, jws.WithKey(c.alg, c.key), jws.WithDetachedPayload(f.payload), jws.WithCritValidation(true)); err == nil {
				signature, err := c.describe(f.name, s.keys != nil)
				return signature, f.covered, err
			}
		}
	}
	return nil, nil, errors.New("no signature verifies: the card was changed after it was signed, or was signed with another key")
}

// A candidate is a signature whose key has been found.
type candidate struct {
	compact []byte
	alg     jwa.SignatureAlgorithm
	key     jwk.Key
}

func newCandidate(entry object, keysAt keyFinder) (*candidate, error) {
	var header struct {
		Alg string `json:"alg"`
		Kid string `json:"kid"`
		JKU string `json:"jku"`
	}
	protected := as[string](entry["protected"])
	raw, err := base64.RawURLEncoding.DecodeString(protected)
	if err != nil || json.Unmarshal(raw, &header) != nil {
		return nil, errors.New("its protected header is not base64url of a JSON object")
	}
	alg, known := jwa.LookupSignatureAlgorithm(header.Alg)
	if !known || !slices.Contains(algorithms, header.Alg) {
		return nil, fmt.Errorf("algorithm %.20q is not accepted", header.Alg)
	}
	keys, err := keysAt(header.JKU)
	if err != nil {
		return nil, err
	}
	key, found := keys.LookupKeyID(header.Kid)
	if only, _ := keys.Key(0); !found && keys.Len() == 1 && (header.Kid == "" || !only.Has(jwk.KeyIDKey)) {
		key, found = only, true
	}
	if !found {
		return nil, fmt.Errorf("no key has the id %.80q", header.Kid)
	}
	key, err = key.PublicKey()
	if err != nil {
		return nil, fmt.Errorf("key %.80q: %w", header.Kid, err)
	}
	return &candidate{[]byte(protected + ".." + as[string](entry["signature"])), alg, key}, nil
}

func (c *candidate) describe(form string, listed bool) (*Signature, error) {
	thumbprint, err := c.key.Thumbprint(crypto.SHA256)
	if err != nil {
		return nil, err
	}
	kid, _ := c.key.KeyID()
	key, err := json.Marshal(c.key)
	return &Signature{kid, key, base64.RawURLEncoding.EncodeToString(thumbprint), listed, form}, err
}

// A Signer makes the two halves of a detached JWS over payload. The JS SDK needs
// alg, kid and typ in the protected header, and the Go SDK's resolver needs jku.
type Signer func(payload []byte) (protected, signature string, err error)

// sign gives doc a signature in each form that a verifier of its dialect computes.
func sign(doc object, d Dialect, signer Signer) error {
	var signatures []any
	signed := map[string]bool{}
	for f := range forms(doc, doc) {
		// Some forms leave out the endpoints or the schemes, which could then be changed
		// unnoticed. Those are signed only for a dialect whose SDK can verify nothing better.
		switch {
		case signed[string(f.payload)],
			f.name == formJSBare && d != V10,
			f.name == formPython03 && (d == V10 || d == Open10),
			f.name != formServed && f.name != formPython03 && (d == V03 || d == Proto03):
			continue
		}
		signed[string(f.payload)] = true
		protected, signature, err := signer(f.payload)
		if err != nil {
			return err
		}
		signatures = append(signatures, object{"protected": protected, "signature": signature})
	}
	doc["signatures"] = signatures
	return nil
}
