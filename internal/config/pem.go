package config

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"os"
)

// ReadPEM reads a PEM file that the configuration names.
func ReadPEM(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}

// Authorities reads the file of a `ca` key. With no file it returns nil, which
// crypto/tls takes for the system's authorities.
func Authorities(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	text, err := ReadPEM(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}
