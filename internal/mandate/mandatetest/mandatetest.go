// Package mandatetest makes mandates for tests, in the form that AP2's Python SDK gives them.
package mandatetest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

// Claims are a JSON object. Tests write wrong ones too, so the values have no one type.
type Claims map[string]any

// With returns a copy of c with other values. A nil one removes its claim.
func (c Claims) With(changes Claims) Claims {
	out := maps.Clone(c)
	for name, value := range changes {
		out[name] = value
		if value == nil {
			delete(out, name)
		}
	}
	return out
}

// A Key signs for a user, an agent or a merchant.
type Key struct {
	ID      string
	private *ecdsa.PrivateKey
}

// NewKey returns a P-256 key.
func NewKey(id string) Key { return Key{id, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))} }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var encode = base64.RawURLEncoding.EncodeToString

// Hash is AP2's hash of a text.
func Hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return encode(sum[:])
}

// JWK returns the public key.
func (k Key) JWK() Claims {
	point := must(k.private.PublicKey.Bytes())
	return Claims{"kty": "EC", "crv": "P-256", "kid": k.ID, "x": encode(point[1:33]), "y": encode(point[33:])}
}

// JWKS returns the public key as a file has it.
func (k Key) JWKS() string { return string(must(json.Marshal(Claims{"keys": []Claims{k.JWK()}}))) }

// Sign returns a JWT.
func (k Key) Sign(typ string, payload Claims) string {
	signed := encode(must(json.Marshal(Claims{"alg": "ES256", "typ": typ, "kid": k.ID}))) + "." + encode(must(json.Marshal(payload)))
	sum := sha256.Sum256([]byte(signed))
	r, s, err := ecdsa.Sign(rand.Reader, k.private, sum[:])
	return signed + "." + encode(append(must(r, err).FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}

// Disclose returns the disclosure of a value, or of a name and a value.
func Disclose(parts ...any) string {
	return encode(must(json.Marshal(append([]any{rand.Text()}, parts...))))
}

// Digest stands for a disclosure in a list.
func Digest(disclosure string) Claims { return Claims{"...": Hash(disclosure)} }

// Link signs one mandate, with more claims in the JWT. disclosures are those that the mandate has digests of.
func (k Key) Link(typ string, mandate, more Claims, disclosures ...string) string {
	own := Disclose(mandate)
	payload := Claims{"delegate_payload": []Claims{Digest(own)}, "_sd_alg": "sha-256"}.With(more)
	return strings.Join(append([]string{k.Sign(typ, payload), own}, disclosures...), "~") + "~"
}

// Root signs the first link of a chain.
func (k Key) Root(mandate Claims, disclosures ...string) string {
	return k.Link("example+sd-jwt", mandate, Claims{}, disclosures...)
}

// Hop returns the claims that tie a link to the last one of chain.
func Hop(chain, audience string) Claims {
	links := strings.Split(chain, "~~")
	return Claims{"iat": time.Now().Unix(), "aud": audience, "nonce": rand.Text(), "sd_hash": Hash(links[len(links)-1])}
}

// Present adds a link to a chain.
func (k Key) Present(chain, audience string, mandate Claims) string {
	typ := "kb+sd-jwt"
	if mandate["cnf"] != nil {
		typ += "+kb"
	}
	return chain + "~" + k.Link(typ, mandate, Hop(chain, audience))
}

// Open returns an open mandate of a kind, which holder may use for an hour.
func Open(kind string, holder Key, constraints ...Claims) Claims {
	return Claims{"vct": "mandate." + kind + ".open.1", "constraints": constraints, "cnf": Claims{"jwk": holder.JWK()}, "exp": inAnHour()}
}

func inAnHour() int64 { return time.Now().Add(time.Hour).Unix() }

// Merchant returns the merchant of that id.
func Merchant(id string) Claims { return Claims{"id": id, "name": "Shop " + id} }

// Payment returns a closed payment mandate, in US cents.
func Payment(cents int64, payee string) Claims {
	return Claims{
		"vct": "mandate.payment.1", "transaction_id": Hash("a checkout"), "payee": Merchant(payee), "exp": inAnHour(),
		"payment_amount": Claims{"amount": cents, "currency": "USD"}, "payment_instrument": Claims{"id": "card-1", "type": "card"},
	}
}

// Cart returns the payload of a checkout JWT, with one unit of each item.
func Cart(cents int64, merchant string, items ...string) Claims {
	var lines []Claims
	for _, id := range items {
		lines = append(lines, Claims{"item": Claims{"id": id, "title": id}, "quantity": 1})
	}
	return Claims{"merchant": Merchant(merchant), "currency": "USD", "line_items": lines, "totals": []Claims{{"type": "total", "amount": cents}}}
}

// Checkout returns the closed mandate for a checkout JWT.
func Checkout(jwt string) Claims {
	return Claims{"vct": "mandate.checkout.1", "checkout_jwt": jwt, "checkout_hash": Hash(jwt), "exp": inAnHour()}
}

// UpTo returns a payment.amount_range, in US cents.
func UpTo(cents int64) Claims {
	return Claims{"type": "payment.amount_range", "currency": "USD", "max": cents}
}

// Budget returns a payment.budget, in US dollars.
func Budget(dollars float64) Claims {
	return Claims{"type": "payment.budget", "currency": "USD", "max": dollars}
}

// Recurs returns a payment.agent_recurrence.
func Recurs(frequency string, times int) Claims {
	return Claims{"type": "payment.agent_recurrence", "frequency": frequency, "max_occurrences": times}
}
