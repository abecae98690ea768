// Package seal encrypts the values that hopguard hands out or stores in marks,
// and expects to get back unchanged.
package seal

import (
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"

	"golang.org/x/crypto/chacha20poly1305"
)

// A Sealer is safe for concurrent use.
type Sealer struct {
	aead     cipher.AEAD
	nonceKey [sha256.Size]byte
}

// New returns a Sealer with that key.
func New(key [chacha20poly1305.KeySize]byte) Sealer {
	aead, _ := chacha20poly1305.NewX(key[:]) // fails only for a key of another size
	return Sealer{aead, sha256.Sum256(append(key[:], "nonces"...))}
}

// Seal encrypts a value for one purpose, so that it cannot be passed off as another kind of value.
func (s Sealer) Seal(purpose string, plain []byte) []byte {
	nonce := make([]byte, s.aead.NonceSize(), s.aead.NonceSize()+len(plain)+s.aead.Overhead())
	_, _ = rand.Read(nonce)
	return s.aead.Seal(nonce, nonce, plain, []byte(purpose))
}

// SealStable is Seal for an id, which must be spelt the same each time. It gives
// away which of its values are equal, and nothing else.
func (s Sealer) SealStable(purpose string, plain []byte) []byte {
	mac := hmac.New(sha256.New, s.nonceKey[:])
	mac.Write([]byte(purpose + "\x00"))
	mac.Write(plain)
	nonce := mac.Sum(nil)[:s.aead.NonceSize()]
	return s.aead.Seal(nonce, nonce, plain, []byte(purpose))
}

// Open fails unless Seal or SealStable made the value, for that purpose.
func (s Sealer) Open(purpose string, sealed []byte) ([]byte, error) {
	n := s.aead.NonceSize()
	if len(sealed) < n {
		return nil, errors.New("the sealed value is too short")
	}
	return s.aead.Open(nil, sealed[:n], sealed[n:], []byte(purpose))
}
