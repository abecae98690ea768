package tokens

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"errors"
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
	// Retired has the public halves of earlier keys, newest first.
	Retired [][]byte `json:"retired"`
	// Withdrawn has the public halves of keys that may have leaked, newest
	// first. They verify audit checkpoints and nothing else.
	Withdrawn [][]byte `json:"withdrawn"`
}

// NewSecrets makes new random keys.
func NewSecrets() (Secrets, error) {
	hash := make([]byte, sha256.Size)
	rand.Read(hash)
	current, currentErr := newPrivateKey()
	next, nextErr := newPrivateKey()
	return Secrets{Hash: hash, Current: current, Next: next}, errors.Join(currentErr, nextErr)
}

// Rotate returns secrets in which the next key signs. What the current key
// signed still verifies, and its private half is gone.
func (s Secrets) Rotate() (Secrets, error) {
	retired, err := publicHalf(s.Current)
	if err != nil {
		return Secrets{}, err
	}
	next, err := newPrivateKey()
	return Secrets{Hash: s.Hash, Current: s.Next, Next: next, Retired: slices.Concat([][]byte{retired}, s.Retired), Withdrawn: s.Withdrawn}, err
}

// Withdraw returns secrets with new signing keys, under which no earlier token
// or card verifies. It withdraws every key, not only the current one: the next
// is stored beside it, and the retired ones were in earlier backups, so a thief
// may have any of them.
func (s Secrets) Withdraw() (Secrets, error) {
	current, currentErr := publicHalf(s.Current)
	next, nextErr := publicHalf(s.Next)
	fresh, err := NewSecrets()
	fresh.Hash, fresh.Withdrawn = s.Hash, slices.Concat([][]byte{next, current}, s.Retired, s.Withdrawn)
	return fresh, errors.Join(currentErr, nextErr, err)
}

// keys returns the key that signs, and every key that verifies tokens, its own first.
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
	retired, err := parsePublicKeys(s.Retired)
	return current, append([]*ecdsa.PublicKey{&current.PublicKey, &next.PublicKey}, retired...), err
}

func parsePublicKeys(all [][]byte) ([]*ecdsa.PublicKey, error) {
	var keys []*ecdsa.PublicKey
	for _, raw := range all {
		key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), raw)
		if err != nil {
			return nil, fmt.Errorf("read an earlier key: %w", err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func publicHalf(private []byte) ([]byte, error) {
	key, err := parsePrivateKey(private)
	if err != nil {
		return nil, err
	}
	return key.PublicKey.Bytes()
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
