package store

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/hopguard/hopguard/internal/audit"
)

// deriveKeys returns the keys for documents and for the audit log's tags.
func deriveKeys(secret string) (cipher.AEAD, audit.Key, error) {
	keys, err := hkdf.Key(sha256.New, []byte(secret), nil, "hopguard store", 64)
	if err != nil {
		return nil, audit.Key{}, err
	}
	block, err := aes.NewCipher(keys[:32])
	if err != nil {
		return nil, audit.Key{}, err
	}
	box, err := cipher.NewGCMWithRandomNonce(block)
	return box, audit.NewKey([32]byte(keys[32:])), err
}

// keyFile returns the secret in a file, which it makes for a new database.
func keyFile(path, database string) (string, error) {
	text, err := os.ReadFile(path)
	if secret := strings.TrimSpace(string(text)); secret != "" {
		return secret, nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if _, err := os.Stat(database); err == nil {
		return "", fmt.Errorf("its key, %s, is missing\nhint: restore that file, or set `secret` as it was when the database was made", path)
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return "", err
	}
	secret := rand.Text() + rand.Text()
	_, err = f.WriteString(secret + "\n")
	return secret, errors.Join(err, f.Sync(), f.Close())
}
