package demo

import (
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"regexp"

	"github.com/hopguard/hopguard/internal/signin"
)

// A browser does at hopguard's pages what a real one does, so that the demo needs none.
type browser struct{ session string }

// signIn opens a one-time link.
func signIn(ctx context.Context, link string) (browser, error) {
	_, header, err := browser{}.do(ctx, http.MethodPost, link)
	return browser{header.Get(signin.Header)}, err
}

// A page is the HTML of one.
type page string

var (
	headline      = regexp.MustCompile(`<h1>(.*?)</h1>`)
	reasons       = regexp.MustCompile(`<li>(.*?)</li>`)
	approveButton = regexp.MustCompile(`action="([^"]+)"><button id="approve"`)
)

// find returns the text at each place that matches.
func (p page) find(place *regexp.Regexp) (texts []string) {
	for _, match := range place.FindAllStringSubmatch(string(p), -1) {
		texts = append(texts, html.UnescapeString(match[1]))
	}
	return texts
}

// approve presses that button on a page of origin, and returns the page that follows.
func (b browser) approve(ctx context.Context, origin string, p page) (page, error) {
	action := p.find(approveButton)
	if len(action) != 1 {
		return "", errors.New("the demo went wrong: the page has no button to approve")
	}
	next, _, err := b.do(ctx, http.MethodPost, origin+action[0])
	return next, err
}

func (b browser) do(ctx context.Context, method, url string) (page, http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return "", nil, err
	}
	request.Header.Set(signin.Header, b.session)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusBadRequest {
		return "", nil, fmt.Errorf("the demo went wrong: the page answered %s", reply.Status)
	}
	body, err := io.ReadAll(reply.Body)
	return page(body), reply.Header, err
}
