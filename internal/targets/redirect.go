package targets

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/cardverify"
)

const maxRedirects = 5

// An endpoint sends requests to a target's HTTP endpoint. It adds the query of the
// configured url, and follows redirects that stay on the origin.
type endpoint struct {
	pool  *pool
	query string
}

func (e endpoint) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := keepBody(req)
	if err != nil {
		return nil, err
	}
	defer body.release()
	if e.query != "" {
		req = e.sentTo(req, req.URL)
	}
	var visited []string
	for {
		resp, err := e.pool.send(req, body)
		switch {
		case errors.Is(err, ErrNotSent) && visited != nil:
			return nil, errors.New("after a redirect: " + err.Error()) // not ErrNotSent: the first URL got it
		case err != nil || !isRedirect(resp):
			return resp, err
		}
		visited = append(visited, req.URL.String())
		req, err = e.follow(req, resp, visited)
		if err != nil {
			return nil, fmt.Errorf("the agent answered with a redirect (HTTP %d), which was not followed: %w", resp.StatusCode, err)
		}
	}
}

// follow returns the request to send next, if that is safe.
func (e endpoint) follow(req *http.Request, resp *http.Response, visited []string) (*http.Request, error) {
	to, err := destination(req, resp)
	if err != nil {
		return nil, err
	}
	next := e.sentTo(req, to)
	switch keepsMethod := resp.StatusCode == http.StatusTemporaryRedirect || resp.StatusCode == http.StatusPermanentRedirect; {
	case slices.Contains(visited, next.URL.String()) || len(visited) > maxRedirects:
		return nil, errors.New("it leads in a circle, or through too many others")
	case req.Method == http.MethodGet:
		return next, nil
	case !keepsMethod:
		return nil, fmt.Errorf("only 307 and 308 say that the agent has not acted; have its card name %.200q", to.Path)
	case req.Method == http.MethodPost:
		return next, e.confirmRedirect(req, to)
	}
	return next, nil
}

// confirmRedirect checks that a request with no message in it is sent the same
// way. That shows that the redirect comes from the agent's routing. Otherwise the
// agent read the message first, and may have acted on it.
func (e endpoint) confirmRedirect(req *http.Request, next *url.URL) error {
	const empty = "{}"
	probe := req.WithContext(req.Context())
	probe.Body, probe.ContentLength = io.NopCloser(strings.NewReader(empty)), int64(len(empty))
	resp, err := e.pool.RoundTrip(probe)
	if err != nil {
		return errors.New("it could not be confirmed: " + err.Error()) // not ErrNotSent: the message was sent
	}
	again, err := destination(probe, resp)
	if !isRedirect(resp) || err != nil || again.Path != next.Path {
		return errors.New("an empty request is not redirected there, so the agent may have acted on the message")
	}
	return nil
}

func isRedirect(resp *http.Response) bool {
	return resp.StatusCode/100 == 3 && resp.Header.Get("Location") != ""
}

// destination closes resp, and returns its Location with those parameters of req
// that it lacks. Its errors quote no query, which may have a secret in it.
func destination(req *http.Request, resp *http.Response) (*url.URL, error) {
	resp.Body.Close()
	location, err := req.URL.Parse(resp.Header.Get("Location"))
	if err != nil {
		return nil, errors.New("its Location is not a URL")
	}
	next, err := cardverify.ParseURL(location.String())
	if err != nil || next.Scheme != req.URL.Scheme || next.Host != req.URL.Host {
		// The request has the agent's credential in it, and a user's message.
		return nil, fmt.Errorf("it leads to another origin, %.200q", location.Scheme+"://"+location.Host)
	}
	// Many servers leave the query out of a Location, and a key may be in it.
	next.RawQuery = cardverify.WithQuery(req.URL, next.RawQuery).RawQuery
	return next, nil
}

// sentTo returns a copy of req for u. The configured query overrides u's own, so
// that a caller's parameter of the same name cannot pick another agent.
func (e endpoint) sentTo(req *http.Request, u *url.URL) *http.Request {
	moved := req.WithContext(req.Context())
	moved.URL = cardverify.WithQuery(u, e.query)
	return moved
}
