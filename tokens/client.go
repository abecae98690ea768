package tokens

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

const (
	issuerTimeout = 5 * time.Second
	maxAnswer     = 1 << 20
)

// ErrUnavailable means that an issuer could not be asked. It says nothing about
// the token.
var ErrUnavailable = errors.New("the issuer is unavailable")

// newClient returns a client for talking to an issuer. Nil roots are the system's.
func newClient(roots *x509.CertPool) *http.Client {
	return &http.Client{
		Timeout: issuerTimeout,
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			ForceAttemptHTTP2:   true,
			MaxIdleConnsPerHost: maxIntrospections,
			IdleConnTimeout:     time.Minute,
		},
		// A redirect would send a client secret, or a user's token, somewhere that
		// the operator never named.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// A statusError is an issuer's answer other than 200.
type statusError struct {
	url    string
	status int
}

func (e *statusError) Error() string { return fmt.Sprintf("%s answered HTTP %d", e.url, e.status) }

// fetch returns the body of a 200 answer. Its errors never quote the body.
func fetch(client *http.Client, r *http.Request) ([]byte, error) {
	r.Header.Set("Accept", "application/json, */*")
	resp, err := client.Do(r)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, &statusError{r.URL.Redacted(), resp.StatusCode}
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer+1))
	if len(body) > maxAnswer {
		return nil, fmt.Errorf("%s answered with more than %d bytes", r.URL.Redacted(), maxAnswer)
	}
	return body, err
}

// checkEndpoint refuses plain HTTP off loopback, where anyone on the network
// could read a secret or swap a signing key.
func checkEndpoint(raw string) error {
	u, err := url.Parse(raw)
	if err != nil || u.Hostname() == "" {
		return fmt.Errorf("%q is not an absolute URL", raw)
	}
	addr, _ := netip.ParseAddr(u.Hostname()) // a name gives the zero address
	if u.Scheme == "https" || u.Scheme == "http" && (addr.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")) {
		return nil
	}
	return fmt.Errorf("%q must use https, unless it is on loopback", u.Redacted())
}

// SameIssuer reports whether two URLs name one issuer as people write it: a
// trailing slash and the case of the host do not count.
func SameIssuer(a, b string) bool { return issuerKey(a) == issuerKey(b) }

// namesIssuer reports whether the iss of a token or a discovery document names
// the issuer at a URL. Google and SAP may leave the scheme out of it.
func namesIssuer(iss, url string) bool {
	scheme, _, _ := strings.Cut(url, "://")
	return SameIssuer(iss, url) || SameIssuer(scheme+"://"+iss, url)
}

func issuerKey(issuer string) string {
	scheme, rest, _ := strings.Cut(strings.TrimSuffix(issuer, "/"), "://")
	host, path, _ := strings.Cut(rest, "/")
	return strings.ToLower(scheme+"://"+host) + "/" + path
}
