package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"
)

// The data folder and the addresses of a configuration that names none.
const (
	DefaultData   = "hopguard-data"
	DefaultListen = "127.0.0.1:8700"
	DefaultAdmin  = "127.0.0.1:8701"
)

// Load reads and checks a configuration file. An error gives the file and line,
// and may end with a line that starts "hint:". It never quotes a secret.
func Load(path string) (*Config, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	src := &source{places: map[string]string{"": path}}
	cfg := &Config{Data: filepath.Join(dir, DefaultData), Limits: DefaultLimits()}
	decode(src, path, dir, text, cfg)
	return finish(src, cfg)
}

// Flags stand in for a file, for one agent.
type Flags struct {
	Agent, Issuer, Audience, Credential string
	Listen, Admin, PublicURL            string
	Terminated                          bool
	// What the credential mode needs.
	ClientID, ClientSecret, Value string

	Data string `json:"-"`
}

// SingleAgent is the name of the agent that Flags describe.
const SingleAgent = "agent"

// ForAgent returns the configuration of `serve --agent`.
func ForAgent(f Flags) (*Config, error) {
	if f.Data == "" {
		f.Data = DefaultData
	}
	data, err := filepath.Abs(f.Data)
	if err != nil {
		return nil, err
	}
	agent := &Agent{URL: f.Agent, Audience: f.Audience, Credential: Credential{
		Mode: f.Credential, ClientID: f.ClientID, ClientSecret: f.ClientSecret, Value: f.Value,
	}}
	cfg := &Config{
		Single: true, Listen: f.Listen, Admin: f.Admin, PublicURL: f.PublicURL, Data: data,
		TLS: TLS{Terminated: f.Terminated}, Limits: DefaultLimits(),
		Agents: map[string]*Agent{SingleAgent: agent},
	}
	if f.Issuer != "" {
		cfg.Issuers = []Issuer{{URL: f.Issuer}}
	}
	return finish(&source{places: map[string]string{
		"":                        "--agent",
		"listen":                  "--listen",
		"admin":                   "--admin",
		"public_url":              "--public-url",
		"issuers":                 "--issuer",
		"agents.agent.credential": "--credential",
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

// A source knows where each key was written, and keeps the first mistake. Keys
// are paths such as agents.travel.may_call.0.
type source struct {
	places map[string]string // "hopguard.yaml:7", or a flag
	err    error
}

func (s *source) has(key string) bool { return s.places[key] != "" }

// fail reports a mistake at key or, if that was not written, at what should hold it.
func (s *source) fail(key, format string, args ...any) {
	for !s.has(key) {
		key = key[:max(strings.LastIndexByte(key, '.'), 0)]
	}
	s.failAt(s.places[key], format, args...)
}

func (s *source) failAt(place, format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf("%s: %s", place, fmt.Sprintf(format, args...))
	}
}
