//go:build linux

package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/lestrrat-go/jwx/v3/jwa"
	"github.com/lestrrat-go/jwx/v3/jwk"
	"github.com/lestrrat-go/jwx/v3/jws"
)

const audience = "api://expense"

// An issuer publishes two keys, and signs users' tokens.
type issuer struct {
	url  string
	jwks []byte
	rsa  jwk.Key
	ec   jwk.Key // for many users, whose RSA signatures would take minutes to make
}

func startIssuer() (*issuer, error) {
	rsaKey, err1 := rsa.GenerateKey(rand.Reader, 2048)
	ecKey, err2 := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	i, set := &issuer{}, jwk.NewSet()
	i.rsa, err1 = addKey(set, rsaKey, jwa.RS256())
	i.ec, err2 = addKey(set, ecKey, jwa.ES256())
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	public, err := jwk.PublicSetOf(set)
	if err != nil {
		return nil, err
	}
	if i.jwks, err = json.Marshal(public); err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) { reply(w, i.jwks) })
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		reply(w, fmt.Appendf(nil, `{"issuer":"http://%s","jwks_uri":"http://%[1]s/keys","id_token_signing_alg_values_supported":["RS256","ES256"]}`, r.Host))
	})
	address, err := serve(mux)
	i.url = "http://" + address
	return i, err
}

func addKey(set jwk.Set, raw crypto.Signer, alg jwa.SignatureAlgorithm) (jwk.Key, error) {
	key, err := jwk.Import(raw)
	if err != nil {
		return nil, err
	}
	return key, errors.Join(key.Set(jwk.KeyIDKey, alg.String()), key.Set(jwk.AlgorithmKey, alg), set.AddKey(key))
}

// tokens returns one for each of n users.
func (i *issuer) tokens(n int, key jwk.Key) ([]string, error) {
	alg, _ := key.Algorithm()
	now, all := time.Now(), make([]string, n)
	for u := range all {
		claims := fmt.Appendf(nil, `{"iss":%q,"aud":%q,"sub":"user-%d","client_id":"app","scope":"openid expense:read expense:write","tenant":"acme","amr":["pwd"],"iat":%d,"exp":%d}`,
			i.url, audience, u, now.Unix(), now.Add(12*time.Hour).Unix())
		token, err := jws.Sign(claims, jws.WithKey(alg, key))
		if err != nil {
			return nil, err
		}
		all[u] = string(token)
	}
	return all, nil
}

// serve answers on a loopback port, in HTTP/1.1 and HTTP/2, for the life of the process.
func serve(h http.Handler) (address string, err error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: h, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go server.Serve(l) //nolint:errcheck // the calls that then fail say so
	return l.Addr().String(), nil
}
