package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/termtext"
)

var plainWord = regexp.MustCompile(`^[A-Za-z]([\w./:-]*\w)?$`)

// yamlWord quotes a name that YAML would read as something else, and keeps a scope in a token from naming an environment variable.
func yamlWord(s string) string {
	if plainWord.MatchString(s) && !slices.Contains([]string{"null", "true", "false"}, strings.ToLower(s)) {
		return s
	}
	return strconv.Quote(strings.ReplaceAll(s, "${", "$${"))
}

// All text from a card goes through comment or quote. Otherwise a line break in
// an agent's name could add keys of its own to the file.
var initTemplate = template.Must(template.New("").Funcs(template.FuncMap{
	"comment": func(s string) string { return termtext.Safe(fmt.Sprintf("%.300s", s)) },
	"quote":   strconv.QuoteToASCII,
	"key":     yamlWord,
	"keys":    func(m map[string]string) []string { return slices.Sorted(maps.Keys(m)) },
	"secret": func(name string) string {
		return `"${` + strings.ToUpper(strings.ReplaceAll("agent-"+name, "-", "_")) + `_SECRET}"`
	},
}).Parse(`# Written by 'hopguard init'. After an edit, run 'hopguard check'.

listen: ` + config.DefaultListen + `     # any other host needs 'tls' and 'public_url'
admin: ` + config.DefaultAdmin + `      # /healthz, /readyz, /metrics and the console
data: ./hopguard-data      # keys, pinned cards and the audit log
# policies: ./policies     # Rego that restricts calls further

{{if .Issuers -}}
# Whoever controls an issuer can be any of its users. These are the ones that the
# cards name: keep only those that you trust.
issuers:
{{- range .Issuers}}
  - url: {{quote .}}
{{- end}}
{{- else -}}
# With no issuers, hopguard is its own: 'hopguard token --sub alice' prints a token.
# issuers:
#   - url: https://id.example.com
{{- end}}

{{- if .Agents}}

agents:
{{- end}}
{{- range .Agents}}
  # {{comment .Title}}, served at /agents/{{.Name}}/
  # Its card asks for: {{comment .Needs}}
  {{key .Name}}:
    url: {{quote .Entry.FullURL}}
    side_effects: true     # make it false if it pays, sends or deletes only through hopguard, or never
    {{- template "connection" .}}
    {{- if or .Entry.Card.JWKS .Entry.Card.Origin}}
    card:
      {{- with .Entry.Card.JWKS}}
      jwks: {{quote .}}
      {{- end}}
      {{- with .Entry.Card.Origin}}
      origin: {{quote .}}
      {{- end}}
    {{- end}}
    {{- if and (gt (len $.Issuers) 1) (not .Issuers)}}
    issuers: [{{quote (index $.Issuers 0)}}]   # its card names none: whose users may call it?
    {{- end}}
    # may_call: []         # the agents and MCP servers that it may call
    # Probe: {{comment .Probe}}
    {{- if .Private}}
    # Unless it takes hopguard's own tokens, use one of these:
    {{- template "credentials" .}}
    {{- else if eq .Mode "static"}}
    # credential: {mode: static, value: {{secret .Name}}}
    {{- else if ne .Mode "minted"}}
    # credential: {mode: {{.Mode}}, client_id: hopguard, client_secret: {{secret .Name}}}
    {{- end}}
  {{- if .Problem}}
  # Nobody can call {{.Name}} yet. Add a caller like this one; or, to let users in by
  # their tokens, give hopguard the agent's key with 'credential: {mode: static, ...}'.
  # {{.Name}}-client: {identity: {api_key: {{secret (print .Name "-client")}}}, may_call: [{{key .Name}}], standing_scopes: []}
  {{- end}}
{{end -}}

{{- if .Servers}}

mcp:
{{- end}}
{{- range .Servers}}
  # {{comment .Title}}, served at /mcp/{{.Name}}
  {{key .Name}}:
    url: {{quote .Entry.FullURL}}
    {{- template "connection" .}}
    {{- if gt (len $.Issuers) 1}}
    issuers: [{{quote (index $.Issuers 0)}}]   # whose users may call it?
    {{- end}}
    # requires: []         # scopes that a caller needs; a tool can have its own
    {{- if .Private}}
    # It needs a credential. Unless it takes hopguard's own tokens, use one of these:
    {{- template "credentials" .}}
    {{- end}}
    {{- if .Tools}}
    # Any server can say that a tool only reads, so its hints are only suggestions.
    # Make side_effects false for each tool that never pays, sends, writes or deletes.
    # A call to any other waits for a person once its caller has read untrusted text,
    # unless all its targets are known. Check each guess below before you uncomment it:
    # targets say where the effect lands, and content may say anything.
    tools:
    {{- range $tool := .Tools}}
      {{- with .Description}}
      # {{comment (printf "%.100s" .)}}
      {{- end}}
      {{key .Name}}:
        side_effects: true{{if .ReadOnly}}     # suggested: false, since the server says that it is read-only{{end}}
        {{- with .Proposal.Targets}}
        # targets: { {{- range $i, $path := keys .}}{{if $i}}, {{end}}{{key $path}}: {{key (index $tool.Proposal.Targets $path)}}{{end -}} }
        {{- end}}
        {{- with .Proposal.Content}}
        # content: [{{range $i, $path := .}}{{if $i}}, {{end}}{{key $path}}{{end}}]
        {{- end}}
        {{- if .Proposal.Destructive}}
        # It seems to be destructive, so give it no targets: a person should see each tainted call.
        {{- end}}
    {{- end}}
    {{- end}}
{{end -}}

{{- define "connection"}}
    {{- if .Entry.AllowHTTP}}
    allow_http: true
    {{- end}}
    {{- with .Entry.CA}}
    ca: {{quote .}}
    {{- end}}
{{- end}}

{{- define "credentials"}}
    # credential: {mode: static, value: {{secret .Name}}}
    # credential: {mode: client_credentials, token_url: "https://...", client_id: hopguard, client_secret: {{secret .Name}}, scopes: []}
{{- end -}}
`))
