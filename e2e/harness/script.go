package harness

import (
	"bufio"
	"bytes"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Script runs a server from e2e/js until the test ends, and returns the URL that
// it prints. The script must exit when its standard input closes.
func Script(t testing.TB, name string, args ...string) string {
	t.Helper()
	return serve(t, name, exec.Command(Need(t, "node"), append([]string{filepath.Join(JSDir(t), name)}, args...)...))
}

func serve(t testing.TB, name string, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		stdin.Close()
		if err := cmd.Wait(); err != nil || t.Failed() {
			t.Logf("%s ended with %v:\n%s", name, err, &stderr)
		}
	})
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "http://") {
			return lines.Text()
		}
	}
	t.Fatalf("%s did not start", name)
	return ""
}
