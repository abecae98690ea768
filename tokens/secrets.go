package tokens

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
)

// Secrets is the stored form of a [Keyring]. Keep it private.
type Secrets struct {
	// Hash keys [Keyring.Sum]. It outlives rotation, since stored hashes must.
	Hash []byte `json:"hash"`
	// Current signs. It is a raw P-256 private key.
	Current []byte `json:"current"`
	// Next is published before it signs, so that every replica, and every agent
	// with a cached key set, already knows it at the moment of rotation.
	Next []byte `json:"next"`
	// Retired holds the public halves of earlier keys, newest first.
	Retired [][]byte `json:"retired"`
}

// NewSecrets makes new random keys.
func NewSecrets() (Secrets, error) {
	s := Secrets{Hash: make([]byte, sha256.Size)}
	rand.Read(s.Hash)
	var err error
	if s.Current, err = newPrivateKey(); err != nil {
		return Secrets{}, err
	}
	s.Next, err = newPrivateKey()
	return s, err
}

// Rotate returns secrets in which the next key signs. What the current key
// signed still verifies, and its private half is gone.
func (s Secrets) Rotate() (Secrets, error) {
	current, err := parsePrivateKey(s.Current)
	if err != nil {
		return Secrets{}, err
	}
	public, err := current.PublicKey.Bytes()
	if err != nil {
		return Secrets{}, err
	}
	next, err := newPrivateKey()
	return Secrets{Hash: s.Hash, Current: s.Next, Next: next, Retired: slices.Concat([][]byte{public}, s.Retired)}, err
}

// keys returns the key that signs, and every key that verifies, its own first.
func (s Secrets) keys() (*ecdsa.PrivateKey, []*ecdsa.PublicKey, error) {
	if len(s.Hash) != sha256.Size {
		return nil, nil, fmt.Errorf("the stored hash key has %d bytes, not %d", len(s.Hash), sha256.Size)
	}
	current, err := parsePrivateKey(s.Current)
	if err != nil {
		return nil, nil, err
	}
	next, err := parsePrivateKey(s.Next)
	if err != nil {
		return nil, nil, err
	}
	public := []*ecdsa.PublicKey{&current.PublicKey, &next.PublicKey}
	for _, raw := range s.Retired {
		key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), raw)
		if err != nil {
			return nil, nil, fmt.Errorf("read a retired key: %w", err)
		}
		public = append(public, key)
	}
	return current, public, nil
}

func newPrivateKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return key.Bytes()
}

func parsePrivateKey(raw []byte) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), raw)
	if err != nil {
		return nil, fmt.Errorf("read a signing key: %w", err)
	}
	return key, nil
}
