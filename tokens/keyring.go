package tokens

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"hash"
	"math/big"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/lestrrat-go/jwx/v3/jwk"
	"github.com/maypok86/otter/v2"
	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
	"google.golang.org/protobuf/encoding/protowire"
)

// MintedPrefix starts every access token that a Keyring signs, so that one can
// be recognised in text. It encodes {"alg":"ES256","typ":"at+jwt","kid":"hopguard
const MintedPrefix = "eyJhbGciOiJFUzI1NiIsInR5cCI6ImF0K2p3dCIsImtpZCI6ImhvcGd1YXJk"

// JWKSPath is where, under the public URL, [Discovery] says that the keys are.
const JWKSPath = "/.well-known/jwks.json"

const (
	accessTokenType = "at+jwt"
	coordinateSize  = 32 // of P-256
	recentTokens    = 50_000
)

var b64 = base64.RawURLEncoding.Strict()

// A Keyring has hopguard's own keys. It signs tokens, cards and checkpoints,
// and is safe for concurrent use.
type Keyring struct {
	keys   atomic.Pointer[ownKeys]
	macs   sync.Pool
	minted *otter.Cache[digest, minted]
	// Tokens that were signed or checked here a moment ago. An agent hands its
	// token back with each onward call, and checking the signature would be the
	// largest cost of that call.
	signed *otter.Cache[digest, struct{}]
}

type ownKeys struct {
	private *ecdsa.PrivateKey
	kid     string
	header  string // of the access tokens that private signs, encoded
	// public is keyed by the whole encoded header of an access token. A signed card
	// or checkpoint has another header, so it finds no key and cannot pass for a token.
	public map[string]*ecdsa.PublicKey
	jwks   []byte
}

type joseHeader struct {
	Alg string `json:"alg"`
	Typ string `json:"typ,omitempty"`
	Kid string `json:"kid"`
	Jku string `json:"jku,omitempty"`
}

type mac struct {
	hash.Hash
	buf []byte
}

// A digest stands for a token wherever one is remembered.
type digest = [sha256.Size]byte

func digestOf(token string) digest {
	var buf [2048]byte // spares most tokens a copy on the heap
	return sha256.Sum256(append(buf[:0], token...))
}

// NewKeyring returns a Keyring that uses s.
func NewKeyring(s Secrets) (*Keyring, error) {
	k := &Keyring{
		macs:   sync.Pool{New: func() any { return &mac{Hash: hmac.New(sha256.New, s.Hash)} }},
		minted: otter.Must(&otter.Options[digest, minted]{MaximumSize: cachedTokens}),
		signed: otter.Must(&otter.Options[digest, struct{}]{MaximumSize: recentTokens}),
	}
	return k, k.Load(s)
}

// Load takes the signing keys of s, which is a rotation of k's secrets.
func (k *Keyring) Load(s Secrets) error {
	private, public, err := s.keys()
	if err != nil {
		return err
	}
	own := &ownKeys{private: private, public: map[string]*ecdsa.PublicKey{}}
	var set struct {
		Keys []jwk.Key `json:"keys"`
		// An agent that verifies tokens reads only "keys" (RFC 7517, section 5), so
		// it does not accept a thief's. `audit verify` reads these too.
		Withdrawn []jwk.Key `json:"withdrawn,omitempty"`
	}
	for i, raw := range public {
		key, kid, err := publish(raw)
		if err != nil {
			return err
		}
		header, err := (joseHeader{Alg: "ES256", Typ: accessTokenType, Kid: kid}).encode()
		if err != nil {
			return err
		}
		if i == 0 {
			own.kid, own.header = kid, header
		}
		own.public[header] = raw
		set.Keys = append(set.Keys, key)
	}
	withdrawn, err := parsePublicKeys(s.Withdrawn)
	if err != nil {
		return err
	}
	for _, raw := range withdrawn {
		key, _, err := publish(raw)
		if err != nil {
			return err
		}
		set.Withdrawn = append(set.Withdrawn, key)
	}
	own.jwks, err = json.Marshal(set)
	if err != nil {
		return err
	}
	k.keys.Store(own)
	return nil
}

func publish(public *ecdsa.PublicKey) (key jwk.Key, kid string, err error) {
	key, err = jwk.Import(public)
	if err != nil {
		return nil, "", err
	}
	thumbprint, err := key.Thumbprint(crypto.SHA256)
	if err != nil {
		return nil, "", err
	}
	kid = "hopguard-" + b64.EncodeToString(thumbprint[:9])
	return key, kid, errors.Join(key.Set(jwk.KeyIDKey, kid), key.Set(jwk.AlgorithmKey, "ES256"), key.Set(jwk.KeyUsageKey, "sig"))
}

// Current returns the id of the key that signs.
func (k *Keyring) Current() string { return k.keys.Load().kid }

// JWKS returns the public keys as a JSON Web Key Set: the current one, the next
// and the retired. Withdrawn keys are in a member of their own, "withdrawn". The
// caller must not change the bytes.
func (k *Keyring) JWKS() []byte { return k.keys.Load().jwks }

// Discovery returns the OpenID discovery document that leads a stock library
// from a minted token's issuer to its key.
func Discovery(publicURL string) []byte {
	// Strings always marshal when invalid UTF-8 is allowed.
	doc, _ := json.Marshal(struct {
		Issuer        string   `json:"issuer"`
		JWKSURI       string   `json:"jwks_uri"`
		Algorithms    []string `json:"id_token_signing_alg_values_supported"`
		ResponseTypes []string `json:"response_types_supported"`
		SubjectTypes  []string `json:"subject_types_supported"`
	}{publicURL, publicURL + JWKSPath, []string{"ES256"}, []string{"token"}, []string{"public"}}, jsontext.AllowInvalidUTF8(true))
	return doc
}

// Sign returns payload as a compact JWS whose header has the given typ.
func (k *Keyring) Sign(typ string, payload []byte) (string, error) {
	own := k.keys.Load()
	header, err := (joseHeader{Alg: "ES256", Typ: typ, Kid: own.kid}).encode()
	if err != nil {
		return "", err
	}
	return own.sign(header, payload)
}

// SignDetached signs payload as A2A signs a card, and returns the encoded
// header and signature. jku is where the keys are published.
func (k *Keyring) SignDetached(jku string, payload []byte) (protected, signature string, err error) {
	own := k.keys.Load()
	protected, err = (joseHeader{Alg: "ES256", Typ: "JOSE", Kid: own.kid, Jku: jku}).encode()
	if err != nil {
		return "", "", err
	}
	jws, err := own.sign(protected, payload)
	return protected, jws[strings.LastIndexByte(jws, '.')+1:], err
}

// sign is written out, and not left to jwx, because it runs for most calls and
// its header is known in advance.
func (o *ownKeys) sign(header string, payload []byte) (string, error) {
	var signature [2 * coordinateSize]byte
	jws := make([]byte, 0, 1536) // most tokens fit, and so are put together on the stack
	jws = b64.AppendEncode(append(append(jws, header...), '.'), payload)
	sum := sha256.Sum256(jws)
	// With a nil source of randomness the nonce is RFC 6979's, which is quicker to derive.
	der, err := o.private.Sign(nil, sum[:], crypto.SHA256)
	if err != nil {
		return "", err
	}
	var r, s []byte
	if pair := cryptobyte.String(der); !pair.ReadASN1(&pair, asn1.SEQUENCE) || !pair.ReadASN1Integer(&r) || !pair.ReadASN1Integer(&s) {
		return "", errors.New("the signature is not a pair of integers")
	}
	copy(signature[coordinateSize-len(r):], r)
	copy(signature[2*coordinateSize-len(s):], s)
	return string(b64.AppendEncode(append(jws, '.'), signature[:])), nil
}

// tokenKey returns the key that an access token's header names, or nil if that
// is not one of k's or has been withdrawn.
func (k *Keyring) tokenKey(raw string) *ecdsa.PublicKey {
	header, _, _ := strings.Cut(raw, ".")
	return k.keys.Load().public[header]
}

// signedToken reports whether raw, whose digest is d, is an access token that
// one of k's keys signed.
func (k *Keyring) signedToken(raw string, d digest) bool {
	// The key is looked up before the cache, since it may have been withdrawn.
	key := k.tokenKey(raw)
	if key == nil {
		return false
	}
	if _, ok := k.signed.GetIfPresent(d); ok {
		return true
	}
	end := strings.LastIndexByte(raw, '.')
	signature, err := b64.DecodeString(raw[end+1:])
	if end < 0 || err != nil || len(signature) != 2*coordinateSize {
		return false
	}
	sum := digestOf(raw[:end])
	r, s := new(big.Int).SetBytes(signature[:coordinateSize]), new(big.Int).SetBytes(signature[coordinateSize:])
	if !ecdsa.Verify(key, sum[:], r, s) {
		return false
	}
	k.signed.Set(d, struct{}{})
	return true
}

// Sum returns a keyed hash of parts, for the given purpose. It is the same on
// every replica and after every rotation.
func (k *Keyring) Sum(purpose string, parts ...string) [32]byte {
	m := k.macs.Get().(*mac)
	defer k.macs.Put(m)
	m.buf = appendParts(appendParts(m.buf[:0], purpose), parts...)
	m.Reset()
	m.Write(m.buf)
	m.buf = m.Sum(m.buf[:0])
	return [32]byte(m.buf)
}

// appendParts writes each part after its length. Without that, ("ab", "c") and
// ("a", "bc") would have the same hash.
func appendParts(b []byte, parts ...string) []byte {
	for _, part := range parts {
		b = protowire.AppendString(b, part)
	}
	return b
}

func (h joseHeader) encode() (string, error) {
	raw, err := json.Marshal(h)
	return b64.EncodeToString(raw), err
}
