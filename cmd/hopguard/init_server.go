package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/tokens"
)

// A draftTool is one of a server's tools, with what the server says of it.
type draftTool struct {
	Name        string   `json:"name"`
	Description string   `json:"-"`
	ReadOnly    bool     `json:"read_only_hint"`
	Proposal    proposal `json:"proposal,omitzero"`
}

// draftOf finds out whether a URL is an agent's or an MCP server's. written is the URL as it was typed.
func draftOf(ctx context.Context, entry config.Agent, written string) (*draft, error) {
	// A host may have both, and a card is also looked for at the root of its host.
	likelyServer := strings.HasSuffix(entry.URL, config.ServersPath)
	var agent *draft
	var agentErr error
	if !likelyServer {
		agent, agentErr = newDraft(ctx, entry)
		if agentErr == nil && !agent.Private {
			return agent, nil
		}
	}
	server, challenged, serverErr := serverDraft(ctx, entry, written)
	switch {
	case serverErr == nil && (!server.Private || likelyServer || challenged):
		return server, nil
	case !likelyServer:
		return agent, agentErr
	}
	if agent, err := newDraft(ctx, entry); err == nil {
		return agent, nil
	}
	return nil, serverErr
}

// serverDraft lists a server's tools. challenged says that it refused in MCP's way, by pointing to its metadata.
func serverDraft(ctx context.Context, entry config.Agent, written string) (_ *draft, challenged bool, err error) {
	entry.MCP, entry.PublicURL = &config.Server{URL: written}, initPublicURL
	upstream, err := targets.NewUpstream(&entry, config.DefaultLimits(), nil)
	if err != nil {
		return nil, false, err
	}
	keyring, err := throwawayKeys()
	if err != nil {
		return nil, false, err
	}
	credential, err := targets.MintedCredential(keyring, tokens.Mint{Issuer: initPublicURL, Audience: entry.URL, Agent: config.SingleServer})
	if err != nil {
		return nil, false, err
	}
	visitor := upstream.Visitor(&entry, credential)
	send := visitor.RoundTrip
	visitor.RoundTrip = func(r *http.Request) (*http.Response, error) {
		resp, err := send(r)
		challenged = challenged || err == nil && strings.Contains(resp.Header.Get("WWW-Authenticate"), "resource_metadata")
		return resp, err
	}
	ctx, cancel := context.WithTimeout(ctx, targets.FetchTimeout)
	defer cancel()
	definitions, offer, err := visitor.Survey(ctx)
	if errors.Is(err, call.ErrCredential) {
		d, err := privateDraft(entry)
		if err == nil {
			d.Server, d.Probe = true, "an MCP server that needs a credential: fill in `credential` in the file, and 'hopguard check' will list its tools"
		}
		if err == nil && d.Name == config.SingleAgent { // its host gave no name
			d.Name = config.SingleServer
		}
		return d, challenged, err
	}
	if err != nil {
		return nil, false, err
	}

	var info struct {
		Name string `json:"name"`
	}
	_ = json.Unmarshal(definitions.ServerInfo, &info) // a server need not have a name
	u, _ := cardverify.ParseURL(entry.URL)            // it has just been dialled
	d := &draft{Entry: entry, Server: true, URL: entry.URL, Title: cmp.Or(info.Name, u.Host), Mode: config.Minted, Probe: "an MCP server, which takes hopguard's token"}
	d.Name = agentName(cmp.Or(info.Name, config.SingleServer))
	if offer.Slash {
		d.Entry.URL += "/"
	}
	for _, name := range offer.Listed {
		var tool struct {
			Description string `json:"description"`
		}
		definition := definitions.Tools[name]
		_ = json.Unmarshal(definition, &tool) // nor need a tool have a description
		drafted := draftTool{Name: name, Description: tool.Description, ReadOnly: mcp.ReadOnly(definition)}
		drafted.Proposal = propose(drafted, definition)
		d.Tools = append(d.Tools, drafted)
	}
	return d, false, nil
}
