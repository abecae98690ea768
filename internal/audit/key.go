package audit

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"hash"
)

// tagSize is short because a forger cannot try tags out: each guess takes a
// write to the database, and each wrong one raises an alarm.
const tagSize = 8

// A Key makes the tags that are stored with records and checkpoints. Anyone who
// can write to the database can recompute plain hashes. Without tags they could
// forge records that no checkpoint covers yet, and the next one would sign them.
type Key struct {
	secret  []byte
	format1 cipher.Block
}

// NewKey returns the Key for a secret.
func NewKey(secret [32]byte) Key {
	// Only a wrong length makes either of these fail.
	derived, _ := hkdf.Expand(sha256.New, secret[:], "hopguard audit tags", sha256.Size)
	block, _ := aes.NewCipher(secret[:])
	return Key{derived, block}
}

func (k Key) newMAC() hash.Hash { return hmac.New(sha256.New, k.secret) }

// Tag returns the tag of a signed checkpoint.
func (k Key) Tag(checkpoint string) []byte {
	mac := k.newMAC()
	mac.Write([]byte(checkpoint))
	return mac.Sum(nil)
}

// Tagged reports whether a holder of k made this tag for the checkpoint.
func (k Key) Tagged(checkpoint string, tag []byte) bool {
	if len(tag) == tagSize { // since format 2, a checkpoint's tag is not cut short
		return hmac.Equal(tag, k.format1Tag(sha256.Sum256([]byte(checkpoint))))
	}
	return hmac.Equal(tag, k.Tag(checkpoint))
}
