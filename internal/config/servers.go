package config

import (
	"cmp"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// A Server is an entry under `mcp`. Loading also puts it into Config.Agents, as
// an Agent whose MCP it is. Read the keys that agents have too from that Agent,
// where they have their defaults.
type Server struct {
	// Its Streamable HTTP endpoint.
	URL string `yaml:"url"`
	// The program and its arguments, for a server on stdio.
	Command []string `yaml:"command"`
	// All that the program gets of an environment, besides PATH and HOME.
	Env map[string]string `yaml:"env"`
	// The account that the program runs as.
	User string `yaml:"user"`
	// Lets the program run as hopguard's own user, which can read the keys.
	Unconfined bool `yaml:"unconfined"`
	// The folder of the configuration file, where the program starts.
	Dir string
	// The folders that Command names. A caller's roots are kept within them.
	Folders []string

	// Lets it ask the caller's model for completions.
	Sampling bool `yaml:"sampling"`
	// How often its tools are listed again. Default: 5m, and 1h on stdio.
	Refresh time.Duration `yaml:"refresh"`
	// `acp` says that it is a merchant with the tools of the Agentic Commerce Protocol.
	Profile string `yaml:"profile" oneof:"acp"`
	// The tools that are not to be treated as DefaultTool.
	Tools map[string]*Tool `yaml:"tools"`
	// Some tool has `mandate`.
	takesMandates bool

	Mode       string     `yaml:"mode" oneof:"enforce observe"`
	Capture    bool       `yaml:"capture"`
	AllowHTTP  bool       `yaml:"allow_http"`
	CA         string     `yaml:"ca" as:"path"`
	ClientCert ClientCert `yaml:"client_cert"`
	Audience   string     `yaml:"audience"`
	Anonymous  bool       `yaml:"anonymous"`
	Requires   []string   `yaml:"requires"`
	Uses       []string   `yaml:"uses"`
	Issuers    []string   `yaml:"issuers"`
	Trusts     []string   `yaml:"trusts"`
	Headers    Headers    `yaml:"headers"`
	Credential Credential `yaml:"credential"`
}

// A Tool is what the operator says about one of a server's tools.
type Tool struct {
	// Whether it pays, sends or deletes. Default: true.
	SideEffects bool `yaml:"side_effects"`
	// Scopes that a caller needs, on top of the server's.
	Requires []string `yaml:"requires"`
	// `trusted` says that no outsider can write to its result, which then taints nobody.
	Output string `yaml:"output" oneof:"untrusted trusted"`
	// Agents, servers and tools whose output does not hold a call to it, besides the server's `trusts`.
	Trusts []string `yaml:"trusts"`
	// The arguments that say where its effect lands, each with its kind.
	Targets map[string]string `yaml:"targets"`
	// The arguments that may say anything.
	Content []string `yaml:"content"`
	// For each kind, a JSONPath to the values in its result that are safe targets.
	Vouches map[string]string `yaml:"vouches"`
	// It is neither listed nor callable.
	Hidden bool `yaml:"hidden"`
	// If set, the AP2 mandate in a call to it is verified and charged.
	Mandate *ToolMandate `yaml:"mandate"`
}

// Trusted reports whether the tool's result taints nobody.
func (t *Tool) Trusted() bool { return t.Output == "trusted" }

// DefaultTool stands for each tool that the file does not name. It must not be changed.
var DefaultTool = &Tool{SideEffects: true}

// Tool returns the settings of a tool, which need not exist.
func (s *Server) Tool(name string) *Tool { return cmp.Or(s.Tools[name], s.profileTool(name)) }

// Stdio reports whether hopguard runs the server itself.
func (s *Server) Stdio() bool { return len(s.Command) > 0 }

// A tool's name goes into fences, records and lists of sources, so it has no space or quote.
var toolNameForm = regexp.MustCompile(`^[\pL\pN_.:/@+-]+$`)

// ValidToolName reports whether hopguard can serve a tool of that name.
func ValidToolName(name string) bool {
	// As a count in the pattern, the bound would take megabytes to compile.
	return utf8.RuneCountInString(name) <= 128 && toolNameForm.MatchString(name)
}

// ToolRef names a tool as `may_call`, `trusts` and taint do. With no tool it names the whole target.
func ToolRef(target, tool string) string {
	if tool == "" {
		return target
	}
	return target + "/" + tool
}

// SplitRef is the reverse of ToolRef.
func SplitRef(ref string) (target, tool string) {
	target, tool, _ = strings.Cut(ref, "/")
	return target, tool
}

// Kind returns "agent" or "server".
func (a *Agent) Kind() string {
	if a.MCP != nil {
		return "server"
	}
	return "agent"
}

// Calls reports whether a's may_call has the target, or any of its tools.
func (a *Agent) Calls(target string) bool {
	return slices.ContainsFunc(a.MayCall, func(ref string) bool {
		name, _ := SplitRef(ref)
		return name == target || ref == "*"
	})
}

// ServersPath is where servers are served, under the public URL.
const ServersPath = "/mcp"

// addServers makes an Agent of each server. Its keys are checked later, when all the names are known.
func (c *checker) addServers() {
	if c.cfg.Agents == nil {
		c.cfg.Agents = map[string]*Agent{}
	}
	for _, name := range slices.Sorted(maps.Keys(c.cfg.MCP)) {
		s := c.cfg.MCP[name]
		if c.cfg.Agents[name] != nil {
			c.fail("mcp."+name, "mcp.%s has the name of agents.%[1]s\nhint: servers and agents share one set of names, so rename one", name)
		}
		a := &Agent{
			Name: name, MCP: s, PublicURL: c.cfg.PublicURL + ServersPath + "/" + name, SideEffects: true, Mode: s.Mode, Capture: s.Capture,
			URL: s.URL, AllowHTTP: s.AllowHTTP, CA: s.CA, ClientCert: s.ClientCert, Audience: s.Audience, Anonymous: s.Anonymous,
			Requires: s.Requires, Uses: s.Uses, Issuers: s.Issuers, Trusts: s.Trusts, Headers: s.Headers, Credential: s.Credential,
		}
		if c.cfg.Single {
			a.PublicURL = c.cfg.PublicURL + ServersPath
		}
		if s.Stdio() {
			a.URL = "stdio:" + name
		}
		c.cfg.Agents[name] = a
	}
}

func (c *checker) server(key string, a *Agent) {
	s := a.MCP
	if !nameForm.MatchString(a.Name) {
		c.fail(key, "%q cannot be a server's name\nhint: use up to 63 letters (a to z), digits, dashes and underscores", a.Name)
	}
	a.Audience = cmp.Or(a.Audience, a.PublicURL)
	switch {
	case (s.URL == "") != s.Stdio():
		c.fail(key, "%s needs either a url or a command", key)
	case s.Stdio():
		c.program(key, s)
		c.period(key+".refresh", &s.Refresh, time.Hour)
		a.Credential.Mode = NoCredential
	default:
		c.endpoint(key, a)
		c.period(key+".refresh", &s.Refresh, 5*time.Minute)
	}
	a.Card.Refresh = s.Refresh
	c.callers(key, a)
	c.edges(key, a)
	for _, name := range slices.Sorted(maps.Keys(s.Tools)) {
		c.tool(key+".tools."+name, name, s)
	}
}

func (c *checker) endpoint(key string, a *Agent) {
	c.without(key, "goes with a command, and not with a url", "env", "user", "unconfined")
	if a.Credential.Mode == Forward {
		c.fail(key+".credential", "MCP forbids passing a caller's token on, so a server cannot have credential mode forward\nhint: use minted, or exchange if it checks your issuer's tokens")
	}
	c.upstream(key, a)
	c.headers(key+".headers", a)
	c.credential(key+".credential", a)
}

// without refuses keys that would have no effect.
func (c *checker) without(parent, why string, keys ...string) {
	for _, key := range keys {
		if c.has(parent + "." + key) {
			c.fail(parent+"."+key, "%s.%s %s", parent, key, why)
		}
	}
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (c *checker) program(key string, s *Server) {
	c.without(key, "goes with a url; a command gets its credentials in env", "credential", "headers", "ca", "client_cert", "allow_http")
	if (s.User == "") != s.Unconfined {
		c.fail(key, "%s needs either user or `unconfined: true`\nhint: as hopguard's own user the program could read hopguard's keys, so name another account, or accept that", key)
	}
	s.Dir = c.dir
	program := s.Command[0]
	if strings.ContainsRune(program, os.PathSeparator) && !filepath.IsAbs(program) {
		s.Command[0] = filepath.Join(c.dir, program)
	}
	if _, err := exec.LookPath(s.Command[0]); err != nil && strings.Contains(program, " ") {
		c.fail(key+".command", "%s.command is run with no shell, so it must be a list\nhint: write [program, argument, ...]", key)
	}
	for _, argument := range s.Command[1:] {
		if !filepath.IsAbs(argument) {
			argument = filepath.Join(c.dir, argument)
		}
		folder, _ := filepath.EvalSymlinks(argument) // "" if it is no path
		if info, err := os.Stat(folder); err == nil && info.IsDir() {
			s.Folders = append(s.Folders, folder)
		}
	}
	for name := range s.Env {
		if !variableName.MatchString(name) {
			c.fail(key+".env."+name, "%s.env: %q is not a variable's name", key, name)
		}
	}
}

func (c *checker) tool(key, name string, s *Server) {
	t, usual := s.Tools[name], s.profileTool(name)
	if !ValidToolName(name) {
		c.fail(key, "%q cannot be a tool's name\nhint: it has up to 128 letters, digits and _.:/@+- characters, and no pattern", name)
	}
	t.SideEffects = t.SideEffects || usual.SideEffects && !c.has(key+".side_effects")
	t.Hidden = t.Hidden || usual.Hidden
	if t.Mandate != nil {
		c.toolMandate(key+".mandate", t.Mandate, s)
	}
	c.scopes(key+".requires", t.Requires)
	c.refs(key+".trusts", t.Trusts)
}

var secretVariable = regexp.MustCompile(`(?i)key|token|secret|passw|credential`)

// envSecrets returns the values in env to redact from what anyone says. It leaves
// out the likes of ROOT=/srv/docs and KEY_FILE=/etc/key, which honest text has too.
func (s *Server) envSecrets() (secrets []string) {
	for name, value := range s.Env {
		if secretVariable.MatchString(name) && !filepath.IsAbs(value) {
			secrets = append(secrets, value)
		}
	}
	return secrets
}
