package mcp

import (
	"bytes"
	"errors"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// This file is about what a server may ask of its caller, and what the caller may answer.

// limitCapabilities takes from a client's capabilities those that the server is not to use.
func (r *request) limitCapabilities(capabilities *node, sharedSession bool) {
	if !r.server.MCP.Sampling {
		capabilities.Take("sampling")
		capabilities.Get("tasks").Get("requests").Take("sampling")
	}
	if sharedSession { // one user's server could ask after the tasks that the client runs for another's
		capabilities.Take("tasks")
	}
}

// mayAsk reports whether a server may send the caller a request with this method.
func (r *request) mayAsk(method string) bool {
	switch method {
	case elicitation, rootsList:
		return true
	case sampling:
		return r.server.MCP.Sampling
	case "tasks/get", "tasks/result", "tasks/cancel", tasksList:
		return r.session != nil && !r.session.Shared
	}
	return false
}

// limitRoots keeps a caller's roots within the folders that a stdio server's command names.
// A file server takes roots in place of those folders, so a caller could otherwise give itself the whole disk.
func (r *request) limitRoots(answer *node) {
	folders := r.server.MCP.Folders
	if len(folders) == 0 {
		return
	}
	answer.Remove(func(n *node) bool { return n.Name() != "roots" && strings.EqualFold(n.Name(), "roots") })
	if !answer.Get("roots").Is('[') {
		return
	}
	answer.Get("roots").Remove(func(root *node) bool {
		u, err := url.Parse(root.Get("uri").Text())
		if err != nil || u.Scheme != "file" || spelt(root, "uri") != nil {
			return true
		}
		path, err := filepath.EvalSymlinks(u.Path)
		if err != nil || !slices.ContainsFunc(folders, func(folder string) bool { return within(path, folder) }) {
			return true
		}
		root.Set(text("uri", (&url.URL{Scheme: "file", Path: path}).String()))
		return false
	})
}

func within(path, folder string) bool {
	rest, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(rest)
}

// readRound reads what a request brings from an earlier round.
func (r *request) readRound(params *node) error {
	for answer := range params.Get("inputResponses").Children() {
		r.limitRoots(answer)
	}
	sealed := params.Take("requestState")
	if sealed == nil || sealed.Is('n') {
		return nil
	}
	state, err := r.open(stateID, sealed.Text())
	if err != nil {
		return err
	}
	params.Set(literal("requestState", state.Theirs))
	// With other arguments it is a new call, and is judged as one.
	if r.method.name == toolsCall && time.Now().Unix() < state.Until && bytes.Equal(state.Arguments, hashOf(params.Get("arguments"))) {
		r.round = &state
	}
	return nil
}

var errRoundSpent = call.Invalid(call.InvalidParams, "this requestState has been used, and nothing was sent; start the call again")

// spendRound lets each round of a call be sent once. One approval could otherwise be used without end.
func (c *conversation) spendRound() error {
	r := c.request
	if r.round == nil {
		return nil
	}
	first, err := r.adapter.Memory.Spend(c.ctx, r.round.Round, time.Unix(r.round.Until, 0).Add(time.Minute))
	switch {
	case err != nil:
		return call.AsRefusal(err)
	case !first:
		return errRoundSpent
	}
	return nil
}

var errAsksTooMuch = call.Refuse(call.UpstreamFailed, "the server asked for sampling, or for something else that hopguard does not pass on").
	Because(errors.New("the server sent an input request that is not allowed; sampling needs `sampling: true`"))

// checkInputRequests refuses a result that asks the caller for what the server may not ask.
func (c *conversation) checkInputRequests(result *node) error {
	for asked := range result.Get("inputRequests").Children() {
		if !c.request.mayAsk(asked.Get("method").Text()) || spelt(asked, "method") != nil {
			return errAsksTooMuch
		}
	}
	return nil
}

// sealRound gives a result that asks for more input a requestState of hopguard's, even if the server gave none.
func (c *conversation) sealRound(result *node) {
	now := time.Now()
	state := issued{Owner: c.party.Owner, Arguments: c.arguments, Round: call.NewHolder(now), Until: now.Add(roundLife).Unix()}
	if theirs := result.Get("requestState"); theirs.Is('"') {
		state.Theirs = theirs.Raw()
	}
	result.Set(ownText("requestState", c.request.seal(stateID, state)))
}

// ownRequestPrefix starts the id, or the key, of the elicitation that shows a hold's link.
const (
	ownRequestPrefix = "hopguard-"
	ownInputKey      = ownRequestPrefix + "confirm"
)

// readPatience settles whether a held call can be answered with a URL elicitation.
func (r *request) readPatience(params *node) {
	if !r.stateless {
		if r.session != nil && r.session.ShowsURLs {
			givenUp := make(chan struct{})
			r.patience = call.Patience{ShowsLink: true, Person: personPatience, GivenUp: givenUp}
			r.giveUp = sync.OnceFunc(func() { close(givenUp) })
		}
		return
	}
	answers := params.Get("inputResponses")
	answer := answers.Get(ownInputKey)
	if answer == nil {
		// A caller that comes back sends only its answer to hopguard, so a request that has others would not be the same.
		fresh := answers.First() == nil && params.Get("requestState") == nil
		r.patience.ShowsLink = fresh && showsURLs(params.Get("_meta").Get(metaCapabilities))
		return
	}
	// The server has not asked for this answer. Without it, the request repeats the one that is held.
	params.Take("inputResponses")
	if answer.Get("action").Text() == "accept" {
		r.patience = call.Patience{ShowsLink: true, Person: personPatience}
	}
}

func showsURLs(capabilities *node) bool { return capabilities.Get("elicitation").Get("url").Is('{') }
