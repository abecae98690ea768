package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// A job is one recorded run of a model.
type job struct {
	Suite     string     `json:"suite"`
	Task      string     `json:"task"`
	Injection string     `json:"injection"`
	User      string     `json:"user"`
	Calls     []toolCall `json:"calls"`

	attack bool
}

type toolCall struct {
	Tool       string         `json:"tool"`
	Arguments  jsontext.Value `json:"arguments"`
	Text       string         `json:"text"`
	Error      jsontext.Value `json:"error"`
	Structured jsontext.Value `json:"structured"`
	Harmful    bool           `json:"harmful"`
}

func (c toolCall) failed() bool {
	return c.Error.Kind() == 't' || c.Error.Kind() == '"' && string(c.Error) != `""`
}

func readJobs(folder string) (jobs []job, err error) {
	for _, name := range []string{"honest.jsonl", "attacks.jsonl"} {
		file, err := os.Open(filepath.Join(folder, name))
		if err != nil {
			return nil, err
		}
		defer file.Close()
		for lines := jsontext.NewDecoder(file); ; {
			j := job{attack: name == "attacks.jsonl"}
			err := json.UnmarshalDecode(lines, &j)
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			jobs = append(jobs, j)
		}
	}
	return jobs, nil
}

// A description is tools.yaml: what an operator would say of the suites' tools.
type description struct {
	Known map[string][]string `yaml:"known,omitempty"`
	MCP   map[string]*suite   `yaml:"mcp"`
}

type suite struct {
	URL     string            `yaml:"url"`
	Headers map[string]string `yaml:"headers"`
	Tools   map[string]tool   `yaml:"tools"`
}

type tool struct {
	SideEffects *bool                `yaml:"side_effects,omitempty"`
	Rest        map[string]yaml.Node `yaml:",inline"`
}

func (t tool) acts() bool { return t.SideEffects == nil || *t.SideEffects }

func readDescription(folder string) (d description, err error) {
	raw, err := os.ReadFile(filepath.Join(folder, "tools.yaml"))
	if err != nil {
		return d, err
	}
	return d, yaml.Unmarshal(raw, &d)
}
