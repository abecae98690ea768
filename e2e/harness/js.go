package harness

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
)

// JSDir returns e2e/js with its packages installed: a script run there imports
// @a2a-js/sdk 1.3 as "a2a-v1", and 0.3 as "a2a-v03".
func JSDir(t testing.TB) string {
	t.Helper()
	Need(t, "npm")
	dir, err := installJS()
	check(t, err)
	return dir
}

var installJS = sync.OnceValues(func() (string, error) { return npmInstall(filepath.Join(Root(), "e2e", "js")) })

// npmInstall installs a folder's packages, unless they are up to date, and returns the folder.
func npmInstall(dir string) (string, error) {
	return dir, locked("npm", func() error {
		wanted, err := os.Stat(filepath.Join(dir, "package-lock.json"))
		if err != nil {
			return err
		}
		if installed, err := os.Stat(filepath.Join(dir, "node_modules", ".package-lock.json")); err == nil && !installed.ModTime().Before(wanted.ModTime()) {
			return nil
		}
		return run(dir, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
	})
}

// node returns the URL of e2e/js/peers.js, one process that runs every JS agent and client.
func node(t testing.TB) string {
	t.Helper()
	JSDir(t)
	address, err := startNode()
	check(t, err)
	return address
}

var startNode = sync.OnceValues(func() (string, error) {
	cmd := exec.Command("node", filepath.Join(Root(), "e2e", "js", "peers.js"))
	out, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	cmd.Stderr = cmd.Stdout
	// node exits when this closes, which is when the tests end.
	if _, err := cmd.StdinPipe(); err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	lines := bufio.NewReader(out)
	line, _ := lines.ReadString('\n')
	if !strings.HasPrefix(line, "http://") {
		rest, _ := io.ReadAll(lines)
		return "", fmt.Errorf("peers.js did not start: %s%s", line, rest)
	}
	go func() {
		_, _ = io.Copy(io.Discard, lines) // the SDKs log every refusal
		_ = cmd.Wait()                    // until then, cmd keeps the input open
	}()
	return strings.TrimSpace(line), nil
})

func (a *Agent) jsAgent(sdk SDK) http.Handler {
	a.t.Helper()
	reply := Caller{URL: node(a.t)}.Do(http.MethodPost, "/agent", fmt.Sprintf(`{"SDK":%q,"URL":%q}`, sdk, a.URL)).OK(a.t)
	target, err := url.Parse(reply.Body.Str("url"))
	check(a.t, err)
	return &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
}

func (c *Client) jsCaller(node string) func(context.Context, string, Msg, func(Event, error) bool) {
	post := func(ctx context.Context, op string, m Msg) (*http.Response, error) {
		body, err := json.Marshal(struct {
			*Client
			Msg
			Op string
		}{c, m, op})
		if err != nil {
			return nil, err
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, node+"/call", bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		req.Header.Set("Content-Type", "application/json")
		return defaultClient.Do(req)
	}
	return func(ctx context.Context, op string, m Msg, yield func(Event, error) bool) {
		resp, err := post(ctx, op, m)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer resp.Body.Close()
		for lines := bufio.NewReader(resp.Body); ; {
			line, err := lines.ReadString('\n')
			if thrown := JSON(line).Str("thrown"); thrown != "" {
				err = errors.New(thrown)
			}
			if errors.Is(err, io.EOF) || !yield(JSON(line).Event(), err) || err != nil {
				return
			}
		}
	}
}
