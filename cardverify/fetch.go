package cardverify

import (
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const maxRedirects = 5

var (
	// ErrPrivate means that the agent answered 401 or 403, and took no credential that it was shown.
	ErrPrivate = errors.New("the card needs a credential")

	errNotHere = errors.New("no card there")
)

// Fetch downloads the card. It looks at the well-known paths under the URL, then
// at the URL itself, and then at the well-known paths of its origin.
func (s *Source) Fetch(ctx context.Context) ([]byte, error) {
	switch {
	case s.url == nil:
		return nil, failed(CheckFetch, "there is no URL to fetch the card from")
	case strings.HasSuffix(s.url.Path, ".json"):
		return s.get(ctx, s.url)
	}
	raw, err := s.first(ctx, append(wellKnown(s.url), s.url))
	if s.url.Path == "" || err == nil && interfacesOf(raw) != nil {
		return raw, err
	}
	// The URL may be the agent's endpoint, which answers a GET with anything at all.
	root := *s.url
	root.Path, root.RawPath = "", ""
	atOrigin, originErr := s.first(ctx, wellKnown(&root))
	switch {
	case originErr == nil && s.namesURL(atOrigin):
		return atOrigin, nil
	case errors.Is(originErr, ErrPrivate) && !errors.Is(err, ErrPrivate):
		return nil, originErr
	case originErr == nil && interfacesOf(atOrigin) != nil && (err == nil || errors.Is(err, errNotHere)):
		return nil, failed(CheckFetch, "there is no card at or under %s, and the one at its origin names other endpoints; if that is the agent, give %s as its url",
			withoutQuery(s.url), origin(s.url))
	}
	return raw, err
}

func wellKnown(base *url.URL) []*url.URL {
	return []*url.URL{base.JoinPath("/.well-known/agent-card.json"), base.JoinPath("/.well-known/agent.json")}
}

// first returns what is at the first of the places that does not answer 4xx.
func (s *Source) first(ctx context.Context, places []*url.URL) ([]byte, error) {
	var private, missing error
	for _, place := range places {
		raw, err := s.get(ctx, place)
		switch {
		case errors.Is(err, ErrPrivate):
			private = cmp.Or(private, err)
		case errors.Is(err, errNotHere):
			missing = cmp.Or(missing, err)
		default:
			return raw, err
		}
	}
	return nil, cmp.Or(private, missing)
}

// interfacesOf returns the interfaces of an unverified card, and nil for anything else.
func interfacesOf(raw []byte) []Interface {
	card, _ := (&Source{options: Options{MaxSize: int64(len(raw))}}).examine(raw, func(string) (keySet, error) { return nil, errNotHere })
	if card == nil {
		return nil
	}
	return card.Interfaces
}

// namesURL reports whether a card has an endpoint at the source's URL. One host
// may serve many agents, and a mistyped path must not lead to another of them.
func (s *Source) namesURL(raw []byte) bool {
	return slices.ContainsFunc(interfacesOf(raw), func(i Interface) bool {
		u, err := s.parse(i.Advertised)
		if err != nil {
			return false
		}
		// An endpoint on another origin counts by its path. Verify then says what is wrong with it.
		dialled, _ := s.here(i.Advertised)
		return strings.TrimRight(cmp.Or(dialled, u).Path, "/") == s.url.Path
	})
}

// get downloads a document from the source's origin. It shows a credential only
// after the agent has asked for one, since some agents tell those whom they know
// more than they would have published.
func (s *Source) get(ctx context.Context, u *url.URL) ([]byte, error) {
	raw, refusal := s.download(ctx, u, func(*http.Request) {})
	if !errors.Is(refusal, ErrPrivate) || s.options.Credentials == nil {
		return raw, refusal
	}
	credentials, err := s.options.Credentials(ctx)
	if err != nil {
		return nil, failed(CheckFetch, "%w, and there is none to show: %w", errors.Unwrap(refusal), err)
	}
	for _, credential := range credentials {
		raw, err := s.download(ctx, u, credential)
		if !errors.Is(err, ErrPrivate) {
			return raw, err
		}
	}
	return nil, failed(CheckFetch, "%w, and the agent refused hopguard's; check `credential`", errors.Unwrap(refusal))
}

// download's errors quote no query, which may have a secret in it.
func (s *Source) download(ctx context.Context, u *url.URL, credential Credential) ([]byte, error) {
	if err := s.secure(u); err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, withoutQuery(u), nil)
	if err != nil {
		return nil, &Error{CheckFetch, err}
	}
	req.URL.RawQuery = WithQuery(u, s.url.RawQuery).RawQuery
	req.Header.Set("Accept", "application/json")
	req.Header.Set("A2A-Version", "1.0") // or the JS SDK leaves out its 1.0 interfaces
	credential(req)
	client := http.Client{Transport: s.options.Transport, CheckRedirect: s.checkRedirect}
	resp, err := client.Do(req)
	if err != nil {
		return nil, s.fetchError(u, err)
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return nil, failed(CheckFetch, "%s answered HTTP %d: %w", withoutQuery(u), status, ErrPrivate)
	case status/100 == 4:
		return nil, failed(CheckFetch, "%s answered HTTP %d: %w", withoutQuery(u), status, errNotHere)
	case status != http.StatusOK:
		return nil, failed(CheckFetch, "%s answered HTTP %d", withoutQuery(u), status)
	}
	raw, err := s.read(resp)
	if err != nil {
		return nil, failed(CheckFetch, "%s: %w", withoutQuery(u), err)
	}
	return raw, nil
}

// fetchError puts an error of http.Client into words.
func (s *Source) fetchError(u *url.URL, err error) error {
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused
	}
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failed(CheckTLS, "%s: %w; for a private CA, set `ca` on the agent", origin(u), bad.Err)
	}
	// The client's own error quotes the whole URL, and the one inside it may quote a malformed Location.
	cause := errors.Unwrap(err)
	if strings.Contains(cause.Error(), "?") {
		return failed(CheckFetch, "%s gave an answer that cannot be read", withoutQuery(u))
	}
	return failed(CheckFetch, "%s: %w", withoutQuery(u), cause)
}

func (s *Source) checkRedirect(next *http.Request, via []*http.Request) error {
	// An open redirect would otherwise let another host speak for this one, and be shown its credential.
	if u, err := ParseURL(next.URL.String()); err != nil || origin(u) != origin(s.url) {
		return failed(CheckRedirects, "%s redirects to another origin, %s; if that is the agent, give that as its url", origin(s.url), origin(next.URL))
	}
	if len(via) > maxRedirects {
		return failed(CheckRedirects, "more than %d redirects", maxRedirects)
	}
	next.URL = WithQuery(next.URL, s.url.RawQuery)
	return nil
}

func (s *Source) read(resp *http.Response) ([]byte, error) {
	var body io.Reader = resp.Body
	if strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") {
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			return nil, err
		}
		body = unzipped
	}
	raw, err := io.ReadAll(io.LimitReader(body, s.options.MaxSize+1))
	if err != nil {
		return nil, err
	}
	return raw, s.fits(raw)
}
