package mcp

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/sanitize"
)

// Definitions are all that a server says about itself in words. They are pinned,
// because a model reads them as instructions and is not tainted by them.
type Definitions struct {
	// ServerInfo lacks the version, which is in the Offer.
	ServerInfo   jsontext.Value `json:"serverInfo,omitzero"`
	Instructions string         `json:"instructions,omitzero"`
	// Tools has each tool's whole definition, by name.
	Tools map[string]jsontext.Value `json:"tools"`
}

// An Offer is what a server can do. It has no words in it, and is not pinned.
type Offer struct {
	// Slash says that its URL ends in one.
	Slash         bool   `json:"slash,omitzero"`
	ServerVersion string `json:"server_version,omitzero"`
	// Version is the newest revision in which it opens sessions, or "" if it does in none.
	Version      string         `json:"version,omitzero"`
	Capabilities jsontext.Value `json:"capabilities,omitzero"`
	// Stateless says that it speaks the revision that has no sessions.
	Stateless             bool           `json:"stateless,omitzero"`
	StatelessCapabilities jsontext.Value `json:"stateless_capabilities,omitzero"`
	// Listed names its tools in order. It lists those in ForAnswerers only to a client that takes its requests.
	Listed       []string `json:"listed"`
	ForAnswerers []string `json:"for_answerers,omitzero"`
	// Skipped names the tools that cannot be served, for their names or their size.
	Skipped []string `json:"skipped,omitzero"`
}

// ToolsOnly is taken to be the Offer of a server that cannot be asked.
var ToolsOnly = Offer{Version: newestSession, Capabilities: jsontext.Value(`{"tools":{}}`)}

// A Catalog is a server's accepted Definitions, cleaned and ready to serve. It must not be changed.
type Catalog struct {
	Offer
	Watcher
	endpoint     string
	serverInfo   jsontext.Value
	instructions string
	tools        map[string]*tool
}

// A Watcher keeps a server's pin current.
type Watcher interface {
	// Stale says that the server's tools may have changed. unknown has those that it listed and that are not accepted.
	Stale(unknown map[string]jsontext.Value)
	// Changed returns a channel that is closed when other tools are next accepted.
	Changed() <-chan struct{}
}

type tool struct {
	settings   *config.Tool
	definition jsontext.Value // cleaned
	shape      *shape
	mirrored   map[string][]string // by header, the path of the argument that it mirrors
	makesTasks bool
}

// NewCatalog prepares what is accepted of a server. settings gives what the operator says of each tool.
func NewCatalog(server *config.Agent, d Definitions, offer Offer, settings func(tool string) *config.Tool, cleaner *sanitize.Cleaner, w Watcher) (*Catalog, error) {
	c := &Catalog{Offer: offer, Watcher: w, endpoint: Endpoint(server, offer.Slash), tools: make(map[string]*tool, len(d.Tools))}
	c.instructions, _ = cleaner.Clean(d.Instructions)
	info, err := cleanDefinition(d.ServerInfo, cleaner)
	if err != nil || !info.Get("name").Is('"') {
		info = object(text("name", server.Name))
	}
	info.Set(text("version", offer.ServerVersion))
	c.serverInfo = info.JSON()

	for name, raw := range d.Tools {
		definition, err := cleanDefinition(raw, cleaner)
		if err != nil {
			return nil, fmt.Errorf("the tool %s: %w", name, err)
		}
		definition.Set(text("name", name))
		schema, support := definition.Get("inputSchema"), definition.Get("execution").Get("taskSupport").Text()
		t := &tool{settings: settings(name), definition: definition.JSON(), mirrored: map[string][]string{}, makesTasks: support == "optional" || support == "required"}
		t.shape = shapeOf(schema, schema, map[*node]*shape{})
		for _, path := range t.settings.Arguments() {
			if err := t.shape.checkPath(path); err != nil {
				return nil, fmt.Errorf("mcp.%s.tools.%s names %w", server.Name, name, err)
			}
		}
		findMirrored(schema, nil, t.mirrored)
		c.tools[name] = t
	}
	return c, nil
}

func cleanDefinition(raw jsontext.Value, cleaner *sanitize.Cleaner) (*node, error) {
	whole := jsontree.Literal("", raw)
	err := whole.RewriteStrings(func(s string) string {
		clean, _ := cleaner.Clean(s)
		return clean
	})
	if err != nil {
		return nil, err
	}
	definition, err := jsontree.Parse(whole.Raw(), jsontree.Options{})
	if err == nil {
		dropLabels(definition)
	}
	return definition, err
}

// Endpoint returns where a server's requests go.
func Endpoint(server *config.Agent, slash bool) string {
	if server.MCP.Stdio() {
		return (&url.URL{Scheme: "stdio", Host: server.Name}).String()
	}
	if slash {
		return server.URL + "/"
	}
	return server.URL
}

// Tools returns the names of the accepted tools, in order.
func (c *Catalog) Tools() []string { return slices.Sorted(maps.Keys(c.tools)) }

// Has reports whether a tool is accepted.
func (c *Catalog) Has(tool string) bool { return c.tools[tool] != nil }

// Settings returns how a tool is treated, which need not be accepted.
func (c *Catalog) Settings(tool string) *config.Tool {
	if t := c.tools[tool]; t != nil {
		return t.settings
	}
	return config.DefaultTool
}

// HintsReadOnly reports whether an accepted tool says of itself that it changes nothing.
func (c *Catalog) HintsReadOnly(tool string) bool {
	return c.Has(tool) && ReadOnly(c.tools[tool].definition)
}

func (c *Catalog) callable(name string) *tool {
	if t := c.tools[name]; t != nil && !t.settings.Hidden {
		return t
	}
	return nil
}

// versions returns a member that lists the revisions which the server is served in.
func (c *Catalog) versions(name string) *node {
	list := jsontree.Array()
	if c.Stateless {
		list.Append(text("", statelessVersion))
	}
	for _, version := range sessionVersions {
		if version == c.Version || version < c.Version && version >= oldestSession {
			list.Append(text("", version))
		}
	}
	return member(name, list)
}

// findMirrored adds the arguments that a schema marks with x-mcp-header.
func findMirrored(schema *node, path []string, found map[string][]string) {
	for property := range schema.Get("properties").Children() {
		at := append(slices.Clip(path), property.Name())
		if header := property.Get("x-mcp-header"); header.Is('"') {
			found[http.CanonicalHeaderKey(paramPrefix+header.Text())] = at
		}
		findMirrored(property, at, found)
	}
}
