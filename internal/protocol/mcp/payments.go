package mcp

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/acp"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/sanitize"
)

// This file keeps what can pay inside the adapter, on a server with `profile: acp`.
// A payment token leaves it only for the server, and in Store while a hold waits.

var errCardNumber = call.Invalid(call.InvalidParams, "the request has a card number in it, and nothing was sent; pay with a token from the payment provider")

// refuseCards keeps a card's number out of the store and the page, and refuses arguments in which a secret could not be found.
func (r *request) refuseCards() error {
	if !r.pays {
		return nil
	}
	if acp.HasCardNumber(r.message.params.JSON()) {
		return errCardNumber
	}
	if _, known := acp.Tools[r.tool]; known {
		if _, err := acp.ReadArguments(body{r}.Content().Arguments); err != nil {
			return call.Invalid(call.InvalidParams, err.Error())
		}
	}
	return nil
}

func redacted(jsontext.Value) jsontext.Value { return jsontree.Quote(sanitize.Redacted) }

// hashed keeps two requests apart that differ only in a secret.
func hashed(secret jsontext.Value) jsontext.Value {
	sum := sha256.Sum256(literal("", secret).Canonical())
	return jsontree.Quote(hex.EncodeToString(sum[:]))
}

// hide returns a copy of an object, with stand-ins for the secrets in it.
func hide(n *node, standIn func(jsontext.Value) jsontext.Value) *node {
	shown, _ := acp.Hide(n.JSON(), standIn)
	hidden, err := jsontree.Parse(shown, jsontree.Options{Levels: func(key string) int {
		if key == "params" || key == "_meta" {
			return 1
		}
		return 0
	}})
	if err != nil {
		return object() // it has been parsed before; showing nothing is the safe way to be wrong
	}
	return hidden
}

// arguments returns the call's, with stand-ins for its secrets.
func (b body) arguments() *node {
	arguments := b.r.message.params.Get("arguments")
	if b.r.pays && arguments.Is('{') {
		return hide(arguments, redacted)
	}
	return arguments
}

// noteSecrets remembers those of a completion. Were it done for every tool, a caller
// could call an item's name a token, and so have it taken off the approver's page.
func (r *request) noteSecrets() {
	if r.pays && acp.Tools[r.tool].Spends {
		_, r.secrets = acp.Hide(r.message.params.JSON(), redacted)
	}
}

// withoutSecrets redacts a response that repeats them, as an error may. The answer to a held call is shown, and is kept after the hold.
func (r *request) withoutSecrets(m *message) (*message, error) {
	if len(r.secrets) == 0 {
		return m, nil
	}
	slices.SortFunc(r.secrets, func(a, b string) int { return len(b) - len(a) }) // one may start with another
	var pairs []string
	for _, secret := range r.secrets {
		quoted := jsontree.Quote(secret) // as it stands in a text that is JSON
		pairs = append(pairs, secret, sanitize.Redacted, string(quoted[1:len(quoted)-1]), sanitize.Redacted)
	}
	whole := literal("", m.root.JSON())
	if err := whole.RewriteStrings(strings.NewReplacer(pairs...).Replace); err != nil {
		return nil, err
	}
	return parseReply(whole.Raw(), 0)
}

// Beside implements call.ToolCall.
func (r *request) Beside(tool string, arguments jsontext.Value, callID string) (call.Request, error) {
	params := object(text("name", tool), literal("arguments", arguments))
	if r.stateless {
		meta := r.message.params.Get("_meta").Clone()
		meta.Remove(func(n *node) bool { return !slices.Contains(aboutClient, n.Name()) })
		params.Append(meta)
	}
	m, err := parseRequest(newMessage(text("id", callID), toolsCall, params).JSON(), 0)
	if err != nil {
		return nil, err
	}
	beside := &request{
		adapter: r.adapter, server: r.server, catalog: r.catalog, callID: callID, verb: r.verb, method: r.method,
		message: m, id: m.id.JSON(), tool: tool, stateless: r.stateless, session: r.session, pays: r.pays, unattended: true,
	}
	if t := r.catalog.tools[tool]; t != nil && r.stateless {
		beside.paramHeaders = t.mirror(m.params.Get("arguments"))
	}
	return beside, nil
}
