package harness

import (
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// A Framework is one of Google's Agent Development Kits.
type Framework string

// The frameworks that e2e/adk has an orchestrator of.
const (
	ADKGo Framework = "adk-go"
	ADKJS Framework = "adk-js"
)

// Orchestrator runs an agent of the framework until the test ends, and returns its
// URL. It uses hotels and payments at the proxy as use says: "tool" or "sub-agent".
// model is posted each conversation, and must answer with one part of Gemini's API.
func Orchestrator(t testing.TB, f Framework, use, model, proxy string) string {
	t.Helper()
	if f == ADKGo {
		program, err := buildADK()
		check(t, err)
		return serve(t, string(f), exec.Command(program, use, model, proxy))
	}
	Need(t, "npm")
	dir, err := installADK()
	check(t, err)
	return serve(t, string(f), exec.Command(Need(t, "node"), filepath.Join(dir, "orchestrator.js"), use, model, proxy))
}

var installADK = sync.OnceValues(func() (string, error) { return npmInstall(filepath.Join(Root(), "e2e", "adk", "js")) })

var buildADK = sync.OnceValues(func() (string, error) {
	program := filepath.Join(scratch, "orchestrator")
	return program, run(filepath.Join(Root(), "e2e", "adk", "go"), "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", program, ".")
})
