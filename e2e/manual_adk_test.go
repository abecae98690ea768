//go:build adk

package e2e

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

// TestThePythonPage needs the packages of examples/python/requirements.txt, so it has a build tag.
func TestThePythonPage(t *testing.T) {
	t.Parallel()
	harness.Need(t, "opentelemetry-instrument")
	own, pairs := map[string]string{}, []string{}
	for _, port := range []string{"8001", "8002", "8003", "8700", "8701", "8710"} {
		addr := harness.Addr(t)
		_, free, _ := net.SplitHostPort(addr)
		own[port], pairs = "http://"+addr, append(pairs, port, free)
	}
	ports, p := strings.NewReplacer(pairs...), harness.New(t)
	files, err := os.ReadDir(filepath.Join(harness.Root(), "examples/python"))
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if extension := filepath.Ext(file.Name()); extension == ".py" || extension == ".yaml" {
			p.Write(file.Name(), ports.Replace(projectFile(t, "examples/python/"+file.Name())))
		}
	}
	// Google's libraries would otherwise be free to look for a cloud's metadata server.
	reader := harness.Follow(t, "python.md", ports, p.Dir, harness.OnPath(t), "NO_GCE_CHECK=true")
	logs := func(words string) {
		comesToAnswer(t, own["8701"]+"/readyz", http.StatusOK)
		harness.Eventually(t, "the log says "+words, func() bool { return strings.Contains(p.Read("serve.log"), words) })
	}

	reader.Until("When `serve.log` says")
	logs(`"card in force" agent=mail`)
	logs(`"card in force" agent=weather`)
	reader.Until("## 5. Observe")
	logs(`"card in force" agent=assistant`)
	reader.Until("The planted e-mail is now held")
	logs("reloaded")
	reader.Finish()
}
