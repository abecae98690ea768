// Package seal encrypts the values that hopguard hands out or stores in marks,
// and expects to get back unchanged.
package seal

import (
	"crypto/cipher"
	"crypto/rand"
	"errors"

	"golang.org/x/crypto/chacha20poly1305"
)

// A Sealer is safe for concurrent use.
type Sealer struct{ aead cipher.AEAD }

// New returns a Sealer with that key.
func New(key [chacha20poly1305.KeySize]byte) Sealer {
	aead, _ := chacha20poly1305.NewX(key[:]) // fails only for a key of another size
	return Sealer{aead}
}

// Seal encrypts a value for one purpose, so that it cannot be passed off as another kind of value.
func (s Sealer) Seal(purpose string, plain []byte) []byte {
	nonce := make([]byte, s.aead.NonceSize(), s.aead.NonceSize()+len(plain)+s.aead.Overhead())
	_, _ = rand.Read(nonce)
	return s.aead.Seal(nonce, nonce, plain, []byte(purpose))
}

// Open fails unless Seal made the value, for that purpose.
func (s Sealer) Open(purpose string, sealed []byte) ([]byte, error) {
	n := s.aead.NonceSize()
	if len(sealed) < n {
		return nil, errors.New("the sealed value is too short")
	}
	return s.aead.Open(nil, sealed[:n], sealed[n:], []byte(purpose))
}
