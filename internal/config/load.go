package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
	src := &source{places: map[string]string{"": path}, dir: dir}
	cfg := &Config{Data: filepath.Join(dir, DefaultData), Limits: DefaultLimits()}
	decode(src, path, text, cfg)
	return finish(src, cfg)
}

// A source knows where each key was written, and keeps the first mistake. Keys
// are paths such as agents.travel.may_call.0.
type source struct {
	places map[string]string // "hopguard.yaml:7", or a flag
	dir    string            // where relative paths start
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
