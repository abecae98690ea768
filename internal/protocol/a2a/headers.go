package a2a

import (
	"net/http"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

const versionHeader = "A2a-Version"

// The header that lists extensions has another name in each version.
const extensions10, extensions03 = "A2a-Extensions", "X-A2a-Extensions"

// PassHeaders copies the headers of A2A from a caller's request to that for an agent.
func PassHeaders(to, from http.Header) {
	for _, name := range [...]string{extensions10, extensions03} {
		if values := from[name]; len(values) > 0 {
			to[name] = values
		}
	}
	nameExtensions(to, to.Get(versionHeader))
}

// nameExtensions lists the extensions under the version's own header, if they are only under the other.
func nameExtensions(h http.Header, version string) {
	own, other := extensions10, extensions03
	if version != wire.V1.Version() {
		own, other = other, own
	}
	if h[own] == nil && h[other] != nil {
		h[own] = h[other]
	}
}

// replyHeaders returns those of the agent's headers that the caller gets. They
// can name extensions and versions, and cannot hold a sentence for a model to read.
func replyHeaders(from http.Header, q *wire.Request) (passed http.Header) {
	for _, name := range [...]string{versionHeader, extensions10, extensions03} {
		for _, value := range from[name] {
			words := strings.ReplaceAll(value, ", ", ",")
			if len(words) > 2048 || strings.ContainsFunc(words, func(r rune) bool { return r <= ' ' || r > '~' }) {
				continue
			}
			if passed == nil {
				passed = http.Header{}
			}
			passed[name] = append(passed[name], value)
		}
	}
	if version := q.Dialect.Version(); version != q.AgentDialect().Version() {
		nameExtensions(passed, version)
		if passed[versionHeader] != nil {
			passed.Set(versionHeader, version)
		}
	}
	return passed
}
