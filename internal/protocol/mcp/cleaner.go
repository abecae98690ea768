package mcp

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/sanitize"
)

// A cleaner implements call.Cleaner. Each message stands alone, so it holds nothing back.
type cleaner struct {
	request   *request
	treatment call.Treatment
	found     sanitize.Findings

	// Of the message that is being cleaned.
	text   *sanitize.Cleaner
	latest sanitize.Findings
}

func (r *request) Cleaner(t call.Treatment) call.Cleaner {
	t.Cleaner = t.Cleaner.With(t.Secrets...)
	return &cleaner{request: r, treatment: t}
}

func (c *cleaner) Flush(call.View) []call.Piece { return nil }
func (c *cleaner) Findings() []string           { return c.found.Names() }

func (c *cleaner) Clean(out call.Output, v call.View) ([]call.Piece, error) {
	p := out.Piece.(*piece)
	switch {
	case p.message == nil:
	case p.wordless:
		c.limit(p.message.Get("result"))
	case p.message.Get("method").Text() == "notifications/resources/updated" && !c.treatment.MayCall(""):
		return nil, nil
	default:
		if err := c.cleanMessage(p, out); err != nil {
			return nil, fmt.Errorf("cleaning the reply: %w", err)
		}
		if content := p.message.Get("result").Get("content"); v.Notice != "" && content.Is('[') {
			content.Append(noticeBlock(v.Notice))
		}
	}
	return []call.Piece{p}, nil
}

// limit shows the caller only what it may use.
func (c *cleaner) limit(result *node) {
	if capabilities := result.Get("capabilities"); capabilities != nil && !c.treatment.MayCall("") {
		for _, name := range []string{"resources", "prompts", "completions"} {
			capabilities.Take(name)
		}
	}
	if result.Get("tools") == nil {
		return
	}
	var definitions []*node
	listed := map[*tool]bool{}
	for name := range result.Get("tools").Children() {
		if t := c.request.catalog.callable(name.Text()); t != nil && !listed[t] && c.treatment.MayCall(name.Text()) {
			definitions, listed[t] = append(definitions, literal("", t.definition)), true
		}
	}
	result.Set(member("tools", jsontree.Array(definitions...)))
}

func (c *cleaner) cleanMessage(p *piece, out call.Output) error {
	// Files are read through resources too, and may be written back.
	isFile := out.Tool != "" || p.final && c.request.answered().names == "uri"
	c.text, c.latest = c.treatment.Cleaner, 0
	if isFile {
		c.text = c.text.ForTool()
	}
	if err := c.cleanTree(p.message); err != nil {
		return err
	}
	said := cmp.Or(p.message.Get("result"), p.message.Get("params"))
	labelled := []*node{said}
	if out.Tool != "" && said.Get("taskId") != nil && said.Get("result").Is('{') {
		labelled = append(labelled, said.Get("result"))
	}
	source, label := config.ToolRef(c.treatment.Target.Name, out.Tool), sanitize.Label
	if out.Trusted {
		label = sanitize.TrustedLabel
	}
	result := labelled[len(labelled)-1]
	if isFile {
		c.cleanSeams(result)
		c.hearNumbers(result.Get("structuredContent").Raw())
	}
	if isFile && c.treatment.Fence && !out.Trusted {
		c.fence(result, source)
	}
	for _, n := range labelled {
		if n != nil {
			metaOf(n).Set(literal(LabelKey, label(source, c.latest)))
		}
	}
	c.found |= c.latest
	return nil
}

// cleanTree cleans every string, wherever it stands: a framework may give its model the whole message.
func (c *cleaner) cleanTree(n *node) (err error) {
	switch {
	case n.Tag == own:
		return nil
	case n.Raw() != nil:
		return n.RewriteStrings(c.cleanText)
	}
	n.Remove(func(child *node) bool {
		// Cleaned, a key could turn into one that was looked for and not found.
		if c.cleanText(child.Name()) != child.Name() {
			return true
		}
		if !isBase64File(child) {
			err = cmp.Or(err, c.cleanTree(child))
		}
		return false
	})
	if dropLabels(n) {
		c.latest |= sanitize.ForgedLabel
	}
	return err
}

func (c *cleaner) cleanText(raw string) string {
	clean, found := c.text.Clean(raw)
	c.latest |= found
	if c.treatment.Values != nil {
		c.text.Values(clean, c.treatment.Values)
	}
	return clean
}

// isBase64File reports whether a member is the bytes of an image, a sound or a resource, which no model reads as text.
func isBase64File(n *node) bool {
	const leastFile = 4 << 10 // anything shorter costs little to clean, and could be a credential
	if n.Name() != "data" && n.Name() != "blob" || !n.Is('"') || len(n.Raw()) < leastFile {
		return false
	}
	return !strings.ContainsFunc(n.Text(), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '/' || r > '9') && r != '+' && r != '='
	})
}

// dropLabels removes what is in hopguard's name from an object's _meta, and reports
// whether there was any. A server could otherwise call itself trusted.
func dropLabels(parent *node) (forged bool) {
	parent.Remove(func(meta *node) bool {
		if !strings.EqualFold(meta.Name(), "_meta") {
			return false
		}
		meta.Remove(func(n *node) bool {
			key := strings.ToLower(n.Name())
			drop := strings.HasPrefix(key, ownMetaPrefix) || strings.HasPrefix(key, "urn:hopguard:")
			forged = forged || drop
			return drop
		})
		return meta.Name() != "_meta" // some clients would read it in place of the real one
	})
	return forged
}

// cleanSeams deals with what only shows when a client joins a result's texts, such as a token that is cut in two.
func (c *cleaner) cleanSeams(result *node) {
	texts := textsOf(result)
	if len(texts) < 2 {
		return
	}
	var joined strings.Builder
	for _, t := range texts {
		joined.WriteString(t.Text())
	}
	clean, found := c.text.Clean(joined.String())
	if clean == joined.String() {
		return
	}
	c.latest |= found
	texts[0].SetText(clean)
	result.Get("content").Remove(func(block *node) bool {
		return block.Get("type").Text() == "text" && block.Get("text") != texts[0]
	})
}

// hearNumbers finds the accounts that structured content holds as JSON numbers.
func (c *cleaner) hearNumbers(data jsontext.Value) {
	if c.treatment.Values == nil {
		return
	}
	for number := range jsontree.Numbers(data) {
		sanitize.Values(number, c.treatment.Values)
	}
}

// fence puts one around each text, since a framework may show its model any of them alone.
func (c *cleaner) fence(result *node, source string) {
	texts := textsOf(result)
	addResource := func(resource *node) {
		// The page of an MCP App is for a browser, and a fence would break it.
		isApp := strings.HasPrefix(resource.Get("uri").Text(), "ui://") && strings.HasPrefix(resource.Get("mimeType").Text(), "text/html")
		if resource.Get("text").Is('"') && !isApp {
			texts = append(texts, resource.Get("text"))
		}
	}
	for block := range result.Get("content").Children() {
		addResource(block.Get("resource"))
	}
	for resource := range result.Get("contents").Children() {
		addResource(resource)
	}
	for _, t := range texts {
		t.Wrap(c.text.Fence(source))
	}
}

// noticeBlock returns a text block in hopguard's own voice.
func noticeBlock(notice string) *node {
	return object(text("type", "text"), text("text", notice), member("_meta", object(literal(LabelKey, []byte(sanitize.NoticeLabel)))))
}
