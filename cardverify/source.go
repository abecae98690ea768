package cardverify

import (
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/lestrrat-go/jwx/v3/jwk"
)

// DefaultMaxSize is the default of Options.MaxSize.
const DefaultMaxSize = 1 << 20

// Options are the operator's choices about one agent's card.
type Options struct {
	// Transport makes the requests. Default: http.DefaultTransport.
	Transport http.RoundTripper
	// AllowHTTP allows plain HTTP to a host that is not loopback.
	AllowHTTP bool
	// Origins are further origins that the card may name for this agent.
	Origins []string
	// PublicURL is the agent's URL at a proxy, which the card may name too.
	PublicURL string
	// Keys is a JWK Set. It makes a signature by one of its keys mandatory.
	// Without it, a signature is checked against its jku, on the card's origin.
	Keys []byte
	// MaxSize is the most bytes in a card or a key set, after decompression.
	MaxSize int64
}

// A Source is where one agent's card comes from. It is safe for concurrent use.
type Source struct {
	options Options
	url     *url.URL // nil for a file
	public  *url.URL
	origins []*url.URL
	keys    jwk.Set
}

// NewSource returns the source of the card at an agent's base URL, or at the
// card's own. With no URL it verifies cards that the caller has read from
// files: it then dials nothing, and has no origin to compare with.
func NewSource(agentURL string, o Options) (s *Source, err error) {
	o.MaxSize = cmp.Or(o.MaxSize, DefaultMaxSize)
	s = &Source{options: o}
	if o.Keys != nil {
		if s.keys, err = parseKeys(o.Keys); err != nil {
			return nil, err
		}
	}
	if agentURL == "" {
		return s, nil
	}
	if s.url, err = ParseURL(strings.TrimRight(agentURL, "/")); err != nil {
		return nil, err
	}
	if o.PublicURL != "" {
		if s.public, err = ParseURL(strings.TrimRight(o.PublicURL, "/")); err != nil {
			return nil, err
		}
	}
	for _, name := range o.Origins {
		u, err := s.parse(name)
		if err != nil {
			return nil, err
		}
		s.origins = append(s.origins, u)
	}
	return s, nil
}

// Base returns the agent's base URL, in the same spelling however it was given.
func (s *Source) Base() string { return origin(s.url) + s.basePath() }

func (s *Source) basePath() string {
	path, _, _ := strings.Cut(s.url.Path, "/.well-known/")
	if strings.HasSuffix(path, ".json") {
		return path[:strings.LastIndexByte(path, '/')]
	}
	return path
}

func (s *Source) secure(u *url.URL) error {
	if u.Scheme == "http" && !local(u.Hostname()) && !s.options.AllowHTTP {
		return failed(CheckTLS, "%s is plain HTTP and not loopback; use https, or set `allow_http: true` on the agent", origin(u))
	}
	return nil
}

// errNotHere is an answer after which another place is worth trying.
var errNotHere = errors.New("no card there")

// Fetch downloads the card. It looks at the well-known path, at the older one,
// and then at the URL itself.
func (s *Source) Fetch(ctx context.Context) ([]byte, error) {
	if s.url == nil {
		return nil, failed(CheckFetch, "there is no URL to fetch the card from")
	}
	places := []*url.URL{s.url}
	if !strings.HasSuffix(s.url.Path, ".json") {
		places = slices.Insert(places, 0, s.url.JoinPath("/.well-known/agent-card.json"), s.url.JoinPath("/.well-known/agent.json"))
	}
	var first error
	for _, place := range places {
		raw, err := s.get(ctx, place)
		if !errors.Is(err, errNotHere) {
			return raw, err
		}
		first = cmp.Or(first, err)
	}
	if e, ok := errors.AsType[*Error](first); ok && len(places) > 1 && s.url.Path != "" {
		e.Err = fmt.Errorf("%w; if the URL is the agent's endpoint, try its origin, %s", e.Err, origin(s.url))
	}
	return nil, first
}

const maxRedirects = 5

func (s *Source) checkRedirect(next *http.Request, via []*http.Request) error {
	// An open redirect would otherwise let another host speak for this one.
	if u, err := ParseURL(next.URL.String()); err != nil || origin(u) != origin(s.url) {
		return failed(CheckRedirects, "%s redirects to another origin, %s; if that is the agent, give that as its url", origin(s.url), origin(next.URL))
	}
	if len(via) > maxRedirects {
		return failed(CheckRedirects, "more than %d redirects", maxRedirects)
	}
	return nil
}

func (s *Source) get(ctx context.Context, u *url.URL) ([]byte, error) {
	if err := s.secure(u); err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, &Error{CheckFetch, err}
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("A2A-Version", "1.0") // or the JS SDK leaves out its 1.0 interfaces
	client := http.Client{Transport: s.options.Transport, CheckRedirect: s.checkRedirect}
	resp, err := client.Do(req)
	if refused, ok := errors.AsType[*Error](err); ok {
		return nil, refused
	}
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, failed(CheckTLS, "%s: %w; for a private CA, set `ca` on the agent", origin(u), bad.Err)
	}
	if err != nil {
		return nil, &Error{CheckFetch, err}
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode/100 == 4:
		return nil, failed(CheckFetch, "%s answered HTTP %d: %w", u, resp.StatusCode, errNotHere)
	case resp.StatusCode != http.StatusOK:
		return nil, failed(CheckFetch, "%s answered HTTP %d", u, resp.StatusCode)
	}
	raw, err := s.read(resp)
	if err != nil {
		return nil, failed(CheckFetch, "%s: %w", u, err)
	}
	return raw, nil
}

func (s *Source) read(resp *http.Response) (raw []byte, err error) {
	body := resp.Body
	if strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	if raw, err = io.ReadAll(io.LimitReader(body, s.options.MaxSize+1)); err != nil {
		return nil, err
	}
	return raw, s.fits(raw)
}

func (s *Source) fits(raw []byte) error {
	if int64(len(raw)) > s.options.MaxSize {
		return fmt.Errorf("larger than the limit of %d bytes (`limits.card`)", s.options.MaxSize)
	}
	return nil
}
