package mcp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A Visitor asks a server things for hopguard itself, and for no caller.
type Visitor struct {
	Server *config.Agent
	Limits config.Limits
	// RoundTrip adds hopguard's own credential.
	RoundTrip func(*http.Request) (*http.Response, error)
}

func (v Visitor) client(slash bool) client {
	return client{roundTrip: v.RoundTrip, endpoint: Endpoint(v.Server, slash), stdio: v.Server.MCP.Stdio(), limits: v.Limits}
}

// End ends a link at its server.
func (v Visitor) End(ctx context.Context, offer Offer, link *Link) {
	v.client(offer.Slash).end(ctx, link)
}

// A survey is what has been learnt of a server so far.
type survey struct {
	client
	sampling bool
	Definitions
	Offer
}

// Survey asks a server what it is and which tools it has. Its error is
// call.ErrCredential if the server refuses hopguard's credential.
func (v Visitor) Survey(ctx context.Context) (Definitions, Offer, error) {
	written, _, _ := strings.Cut(v.Server.MCP.URL, "?")
	s, err := v.surveyAt(ctx, strings.HasSuffix(written, "/"))
	if errors.Is(err, statusError{http.StatusNotFound}) { // servers differ on the last slash, and people forget which
		if other, otherErr := v.surveyAt(ctx, !s.Slash); otherErr == nil {
			s, err = other, nil
		}
	}
	return s.Definitions, s.Offer, err
}

func (v Visitor) surveyAt(ctx context.Context, slash bool) (*survey, error) {
	s := &survey{client: v.client(slash), sampling: v.Server.MCP.Sampling, Definitions: Definitions{Tools: map[string]jsontext.Value{}}, Offer: Offer{Slash: slash}}
	s.roundTrip = func(req *http.Request) (*http.Response, error) {
		resp, err := v.RoundTrip(req)
		// Some servers redirect to their URL with a slash, or without. Callers' requests go there directly.
		if err == nil && resp.Request != nil && strings.TrimSuffix(resp.Request.URL.Path, "/") == strings.TrimSuffix(req.URL.Path, "/") {
			s.Slash = strings.HasSuffix(resp.Request.URL.Path, "/")
		}
		return resp, err
	}
	began := time.Now()
	err := s.inSessions(ctx)
	_, refused := errors.AsType[rpcError](err)
	if _, odd := errors.AsType[statusError](err); err != nil && (s.Version != "" || !refused && !odd) {
		return s, err
	}
	// A server that does not know server/discover may not answer it at all.
	patient, cancel := context.WithTimeout(ctx, 2*time.Since(began)+2*time.Second)
	defer cancel()
	if statelessErr := s.withoutSessions(patient); err != nil && (statelessErr != nil || !s.Stateless) {
		return s, err
	}
	return s, nil
}

// capabilities are those of a client that takes every request which the server may make, or none.
// Servers list some tools only to a client that can answer them.
func (s *survey) capabilities(all bool) *node {
	if !all {
		return object()
	}
	raw := `{"roots":{},"elicitation":{"form":{},"url":{}},"tasks":{"requests":{"elicitation":{"create":{}}}}}`
	if s.sampling {
		raw = `{"roots":{},"elicitation":{"form":{},"url":{}},"sampling":{},"tasks":{"requests":{"elicitation":{"create":{}},"sampling":{"createMessage":{}}}}}`
	}
	return literal("", []byte(raw))
}

func clientInfo() *node { return object(text("name", "hopguard"), text("version", "1")) }

func newID() *node { return text("id", ownRequestPrefix+rand.Text()) }

// Surveyor stands for the subject in the name of a survey's link.
const Surveyor = "survey"

func surveyLink(version string) *Link {
	return &Link{Name: rand.Text() + "/" + Surveyor, Version: version}
}

func (s *survey) inSessions(ctx context.Context) error {
	return s.listTwice(func(all bool) ([]string, error) {
		link := surveyLink("")
		defer s.leave(ctx, link)
		result, err := s.handshake(ctx, link, object(
			text("protocolVersion", newestSession), member("capabilities", s.capabilities(all)), member("clientInfo", clientInfo())))
		if err != nil {
			return nil, err
		}
		if all {
			s.Version, s.Capabilities = link.Version, s.introduced(result, result.Get("serverInfo"))
		}
		return s.list(ctx, link, result, func() *node { return object() })
	})
}

func (s *survey) withoutSessions(ctx context.Context) error {
	link := surveyLink(statelessVersion)
	defer s.leave(ctx, link)
	params := func(all bool) *node {
		return object(member("_meta", object(text(metaVersion, statelessVersion), member(metaCapabilities, s.capabilities(all)), member(metaClientInfo, clientInfo()))))
	}
	result, _, err := s.ask(ctx, link, discover, params(false))
	if err != nil {
		return err
	}
	for version := range result.Get("supportedVersions").Children() {
		s.Stateless = s.Stateless || version.Text() == statelessVersion
	}
	if !s.Stateless || s.Version != "" {
		s.StatelessCapabilities = wordlessCapabilities(result)
		return nil
	}
	s.StatelessCapabilities = s.introduced(result, result.Get("_meta").Get(metaServerInfo))
	return s.listTwice(func(all bool) ([]string, error) {
		return s.list(ctx, link, result, func() *node { return params(all) })
	})
}

// leave ends a link, even if the survey has run out of time.
func (s *survey) leave(ctx context.Context, link *Link) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	s.end(ctx, link)
}

func (s *survey) listTwice(list func(all bool) ([]string, error)) error {
	toAnswerers, err := list(true)
	if err != nil {
		return err
	}
	toOthers, err := list(false)
	if err != nil {
		return err
	}
	s.ForAnswerers = without(toAnswerers, toOthers)
	s.Listed = append(toAnswerers, without(toOthers, toAnswerers)...)
	return nil
}

func without(names, others []string) []string {
	isOther := map[string]bool{}
	for _, name := range others {
		isOther[name] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return isOther[name] })
}

// A version is shown to models too, so one that could hold a sentence is left out.
var plainVersion = regexp.MustCompile(`^[\w.+-]{1,64}$`)

// introduced takes the server's words about itself, and returns its capabilities.
func (s *survey) introduced(result, info *node) jsontext.Value {
	if instructions := result.Get("instructions"); instructions.Is('"') {
		s.Instructions = strings.Clone(instructions.Text())
	}
	if info.Is('{') {
		s.ServerVersion = strings.Clone(plainVersion.FindString(info.Take("version").Text()))
		s.ServerInfo = info.Canonical()
	}
	return wordlessCapabilities(result)
}

// wordlessCapabilities drops those that have a sentence in them, since capabilities are not pinned.
func wordlessCapabilities(result *node) jsontext.Value {
	const maxWord, maxSize = 128, 8 << 10
	isWord := func(text string) bool {
		return len(text) <= maxWord && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > unicode.MaxASCII })
	}
	capabilities := result.Get("capabilities")
	if !capabilities.Is('{') {
		return nil
	}
	capabilities.Remove(func(c *node) bool {
		return c.Size() > maxSize || !isWord(c.Name()) || !call.Leaves(c.JSON(), isWord)
	})
	return capabilities.Canonical()
}

// list reads every page of the server's tools, and returns their names.
func (s *survey) list(ctx context.Context, link *Link, introduction *node, params func() *node) (names []string, err error) {
	var cursor *node
	listed := map[string]bool{}
	for size := 0; int64(size) <= s.limits.Body; {
		page := params()
		page.Set(member("cursor", cursor))
		result, _, err := s.ask(ctx, link, toolsList, page)
		if _, refused := errors.AsType[rpcError](err); refused && introduction.Get("capabilities").Get("tools") == nil {
			return nil, nil // it has only resources or prompts
		}
		if err != nil {
			return nil, fmt.Errorf("tools/list: %w", err)
		}
		for definition := range result.Get("tools").Children() {
			if name := s.add(definition); name != "" && !listed[name] {
				names, listed[name] = append(names, name), true
			}
		}
		const perPage = 1 << 10 // so that endless empty pages end too
		size, cursor = size+perPage+result.Size(), result.Get("nextCursor")
		if !cursor.Is('"') {
			return names, nil
		}
	}
	return nil, fmt.Errorf("tools/list: the list is %w (limits.body)", jsontree.ErrTooLarge)
}

// add keeps the first definition of each name. It returns the name, or "" if the tool cannot be served.
func (s *survey) add(definition *node) string {
	const maxSkipped = 10
	name := strings.Clone(definition.Get("name").Text())
	if !servable(definition) || int64(definition.Size()) > s.limits.Card {
		if shown := fmt.Sprintf("%.64s", name); len(s.Skipped) < maxSkipped && !slices.Contains(s.Skipped, shown) {
			s.Skipped = append(s.Skipped, shown)
		}
		return ""
	}
	if s.Tools[name] == nil {
		s.Tools[name] = definition.Canonical()
	}
	return name
}

func servable(definition *node) bool {
	name := definition.Get("name")
	return name.Is('"') && config.ValidToolName(name.Text()) && spelt(definition, "name", "inputSchema") == nil
}

// ReadOnly reports whether a tool's definition hints that it changes nothing. Any server can say so.
func ReadOnly(definition jsontext.Value) bool {
	tree, _ := jsontree.Parse(definition, jsontree.Options{}) // nil if it is malformed, which hints at nothing
	return tree.Get("annotations").Get("readOnlyHint").Is('t')
}
