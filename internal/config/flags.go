package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
)

// Flags stand in for a file, for one agent or one MCP server.
type Flags struct {
	Agent, Issuer, Audience, Credential string
	Listen, Admin, PublicURL            string
	Terminated                          bool
	// What the credential mode needs.
	ClientID, ClientSecret, Value string

	// MCP is a server's URL, in place of Agent.
	MCP string `json:",omitzero"`

	Data string `json:"-"`
}

// The names of the agent, or the server, that Flags describe.
const (
	SingleAgent  = "agent"
	SingleServer = "server"
)

// ForAgent returns the configuration of `serve --agent` or `serve --mcp`.
func ForAgent(f Flags) (*Config, error) {
	if f.Data == "" {
		f.Data = DefaultData
	}
	data, err := filepath.Abs(f.Data)
	if err != nil {
		return nil, err
	}
	cfg := &Config{
		Single: true, Listen: f.Listen, Admin: f.Admin, PublicURL: f.PublicURL, Data: data,
		TLS: TLS{Terminated: f.Terminated}, Limits: DefaultLimits(),
	}
	credential, flag := Credential{Mode: f.Credential, ClientID: f.ClientID, ClientSecret: f.ClientSecret, Value: f.Value}, "--agent"
	if f.MCP != "" {
		cfg.MCP, flag = map[string]*Server{SingleServer: {URL: f.MCP, Audience: f.Audience, Credential: credential}}, "--mcp"
	} else {
		cfg.Agents = map[string]*Agent{SingleAgent: {URL: f.Agent, Audience: f.Audience, Credential: credential}}
	}
	if f.Issuer != "" {
		cfg.Issuers = []Issuer{{URL: f.Issuer}}
	}
	return finish(&source{places: map[string]string{
		"":                        flag,
		"listen":                  "--listen",
		"admin":                   "--admin",
		"public_url":              "--public-url",
		"issuers":                 "--issuer",
		"agents.agent.credential": "--credential",
		"mcp.server.credential":   "--credential",
	}}, cfg)
}

const savedFlags = "serve.json"

// ErrNotSaved means that `serve --agent` has not run on a data folder.
var ErrNotSaved = errors.New("'hopguard serve --agent' has not run on this data folder")

// Save keeps the flags in the data folder dir, so that the other commands need
// no file either.
func (f Flags) Save(dir string) error {
	text, err := json.Marshal(f)
	if err != nil {
		return err
	}
	// A command that runs meanwhile must not read half a file.
	path := filepath.Join(dir, savedFlags)
	if err := os.WriteFile(path+".new", text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// LoadSaved returns the configuration that Save kept in dir, or ErrNotSaved.
func LoadSaved(dir string) (*Config, error) {
	path := filepath.Join(dir, savedFlags)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w\nhint: for a proxy that runs from a file, use --config", dir, ErrNotSaved)
	} else if err != nil {
		return nil, err
	}
	f := Flags{Data: dir}
	if err := json.Unmarshal(text, &f); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return ForAgent(f)
}
