package harness

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// condaPackages are what Debian lacks: a Node.js that the MCP conformance suite runs on, and MCP's Python SDK.
var condaPackages = []string{"nodejs>=22", "mcp=1.28.1"}

// Conda returns the path of a program from conda-forge, such as node or python. The first run installs them.
func Conda(t testing.TB, program string) string {
	t.Helper()
	Need(t, "micromamba")
	dir, err := installConda()
	check(t, err)
	return filepath.Join(dir, "bin", program)
}

var installConda = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(cacheDir(), "mcp-peers")
	stamp, wanted := filepath.Join(dir, "installed"), []byte(strings.Join(condaPackages, " "))
	return dir, locked("mcp-peers", func() error {
		if installed, _ := os.ReadFile(stamp); bytes.Equal(installed, wanted) {
			return nil
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := run(Root(), "micromamba", append([]string{"create", "-y", "-q", "-p", dir, "-c", "conda-forge"}, condaPackages...)...); err != nil {
			return err
		}
		return os.WriteFile(stamp, wanted, 0o600)
	})
})

// ConformanceServer starts the Go SDK's server for the MCP conformance suite, and returns its URL.
func ConformanceServer(t testing.TB, flags ...string) string {
	t.Helper()
	program, err := conformanceServer()
	check(t, err)
	addr := Addr(t)
	cmd := exec.Command(program, append(flags, "-http", addr)...)
	cmd.SysProcAttr = child
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	Eventually(t, "the conformance server listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return "http://" + addr + "/mcp"
}

var conformanceServer = sync.OnceValues(func() (string, error) {
	program := filepath.Join(scratch, "everything-server")
	return program, run(Root(), "go", "build", "-ldflags=-w", "-o", program, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
})
