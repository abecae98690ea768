package mandate

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lestrrat-go/jwx/v3/jwa"
	"github.com/lestrrat-go/jwx/v3/jwk"
	"github.com/lestrrat-go/jwx/v3/jws"
)

// Trust is the keys that the operator believes. AP2 has no way to discover
// keys, and a key that a mandate brings along, as in x5c, proves nothing.
type Trust struct {
	Roots     []Root
	Merchants Keys
}

// A Root is the keys that sign one user's mandates. With no User.ID they sign for
// any user of that issuer, and the mandate's `sub` must say which.
type Root struct {
	Keys Keys
	User User
	// Anyone waives that, for a person who has the keys but no name to go with them.
	Anyone bool
}

// A User is a subject, as its identity provider names it.
type User struct{ Issuer, ID string }

// Keys are public ECDSA keys.
type Keys []key

type key struct {
	id     string
	public *ecdsa.PublicKey
}

// ParseKeys reads a JWK Set, or one JWK. It leaves out keys that are not for ECDSA.
func ParseKeys(raw []byte) (Keys, error) {
	set, err := jwk.Parse(bytes.TrimPrefix(raw, []byte("\ufeff")), jwk.WithStrictKeySetParsing(false))
	if err != nil {
		return nil, errors.New(`it is not a JWK Set: want {"keys": [...]}`)
	}
	var keys Keys
	for i := range set.Len() {
		one, _ := set.Key(i)
		if k, ok := ecdsaKey(one); ok {
			keys = append(keys, k)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it has no ECDSA key, which AP2 signs with")
	}
	return keys, nil
}

func ecdsaKey(k jwk.Key) (key, bool) {
	id, _ := k.KeyID()
	public, err := k.PublicKey()
	found := key{id, new(ecdsa.PublicKey)}
	return found, err == nil && jwk.Export(public, found.public) == nil
}

// The key decides the algorithm, so that a mandate cannot ask for "none" or for HMAC.
var algorithms = map[string]jwa.SignatureAlgorithm{"P-256": jwa.ES256(), "P-384": jwa.ES384(), "P-521": jwa.ES512()}

func (k key) signed(j jwt) bool {
	algorithm, ok := algorithms[k.public.Params().Name]
	if !ok {
		return false
	}
	_, err := jws.VerifyCompactFast(k.public, []byte(j.compact), algorithm)
	return err == nil
}

func (keys Keys) signed(j jwt) bool {
	return slices.ContainsFunc(keys, func(k key) bool {
		return (k.id == "" || j.header.KeyID == "" || k.id == j.header.KeyID) && k.signed(j)
	})
}

// checkRoot makes sure that the chain is the word of this user. AP2 itself names
// no user, so without this check anyone's mandate would do for anyone.
func (t *Trust) checkRoot(links []*link, e Expect) (detail string, err error) {
	var named string // by the root key; a later link's signer could name anybody
	for _, c := range links[0].commons() {
		if c.Subject != nil {
			named = *c.Subject
		}
	}
	err = errors.New("it is not signed by a key that is trusted for this user")
	for _, root := range t.Roots {
		user := User{root.User.Issuer, cmp.Or(root.User.ID, named)}
		if root.User.ID != "" && !e.allows(user) || !root.Keys.signed(links[0].jwt) {
			continue
		}
		switch {
		case user.ID == "" && !root.Anyone:
			err = errors.New("its key is trusted for no one user, and it signs no sub")
		case !e.allows(user) || !allName(links, user.ID):
			err = errors.New("its sub is another user")
		default:
			return fmt.Sprintf("signed with key %q, for %s", links[0].header.KeyID, cmp.Or(user.ID, "whoever has that key")), nil
		}
	}
	return "", err
}

func (e Expect) allows(u User) bool {
	same := func(want, got string) bool { return want == got || want == "" && e.AnyUser }
	return same(e.User.ID, u.ID) && same(strings.TrimSuffix(e.User.Issuer, "/"), strings.TrimSuffix(u.Issuer, "/"))
}

// allName reports whether each sub in the chain is that user.
func allName(links []*link, user string) bool {
	for _, l := range links {
		for _, c := range l.commons() {
			if c.Subject != nil && *c.Subject != user {
				return false
			}
		}
	}
	return true
}

func (l *link) commons() [2]common { return [2]common{l.claims.common, l.terms.common} }
