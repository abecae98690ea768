package cardverify

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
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
	// Credentials is called when the agent answers 401 or 403. Those that it
	// returns are tried in order, and only ever on the agent's origin. It may be nil.
	Credentials func(context.Context) ([]Credential, error)
}

// A Credential adds a secret to a request's headers.
type Credential func(*http.Request)

// A Source is where one agent's card comes from. It is safe for concurrent use.
type Source struct {
	options Options
	url     *url.URL // nil for a file
	public  *url.URL
	origins []*url.URL
	keys    jwk.Set
}

// NewSource returns the source of an agent's card. The URL is the agent's base
// URL, its endpoint's or its card's. Its query goes with every request, and into
// no error. With no URL the source verifies cards that the caller has read from
// files: it then dials nothing, and has no origin to compare with.
func NewSource(agentURL string, o Options) (*Source, error) {
	o.MaxSize = cmp.Or(o.MaxSize, DefaultMaxSize)
	s := &Source{options: o}
	if o.Keys != nil {
		keys, err := parseKeys(o.Keys)
		if err != nil {
			return nil, err
		}
		s.keys = keys
	}
	if agentURL == "" {
		return s, nil
	}
	base, query, _ := strings.Cut(agentURL, "?")
	agent, err := ParseURL(strings.TrimRight(base, "/"))
	if err != nil {
		return nil, err
	}
	s.url = WithQuery(agent, query)
	if o.PublicURL != "" {
		s.public, err = ParseURL(strings.TrimRight(o.PublicURL, "/"))
		if err != nil {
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

// Base returns the agent's base URL, with no query, in the same spelling however it was given.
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

func (s *Source) fits(raw []byte) error {
	if int64(len(raw)) > s.options.MaxSize {
		return fmt.Errorf("larger than the limit of %d bytes (`limits.card`)", s.options.MaxSize)
	}
	return nil
}
