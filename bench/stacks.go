//go:build linux

package main

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

var (
	//go:embed baseline
	baselineFiles embed.FS
	//go:embed rules.rego
	tenRules string
)

// A stack is a running contender.
type stack struct {
	address string
	admin   string // hopguard's
	dir     string
	pids    []int
}

func (l *lab) newStack(files map[string]string) (_ *stack, err error) {
	s := &stack{}
	if s.dir, err = os.MkdirTemp(l.dir, ""); err != nil {
		return nil, err
	}
	for name, content := range files {
		path := filepath.Join(s.dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			return nil, err
		}
	}
	s.address, err = freeAddress()
	return s, err
}

func (l *lab) direct() *stack { return &stack{address: l.agent.address} }

// bare is httputil.ReverseProxy with no checks, tuned as far as its options go.
func (l *lab) bare() (*stack, error) {
	s, err := l.newStack(nil)
	if err != nil {
		return nil, err
	}
	if err := l.spawn(s, []string{"GOGC=800"}, l.self, "-bare", s.address, "http://"+l.agent.address); err != nil {
		return nil, err
	}
	return s, l.await(s, func() bool { return listening(s.address) })
}

func serveBare(address, upstream string) error {
	target, err := url.Parse(upstream)
	if err != nil {
		return err
	}
	proxy := &httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:  &http.Transport{MaxIdleConnsPerHost: 1000, DisableCompression: true},
		BufferPool: &buffers{sync.Pool{New: func() any { return new([32 << 10]byte) }}},
	}
	duplex := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Or a quick reply closes the request's body while the transport still reads it, which breaks the stream.
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	})
	return (&http.Server{Addr: address, Handler: duplex, ReadHeaderTimeout: time.Minute}).ListenAndServe()
}

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte  { return b.pool.Get().(*[32 << 10]byte)[:] }
func (b *buffers) Put(p []byte) { b.pool.Put((*[32 << 10]byte)(p)) }

// baseline is nginx asking an OPA server to verify the token, run the ten rules
// and log the decision. It has a keep-alive Unix socket, OPA's JWT cache, file
// logs, a lazy collector and batch scheduling.
func (l *lab) baseline() (*stack, error) {
	s, err := l.newStack(map[string]string{"data.json": fmt.Sprintf(`{"jwt": {"cert": %q, "iss": %q, "aud": %q, "alg": "RS256"}}`, l.issuer.jwks, l.issuer.url, audience)})
	if err != nil {
		return nil, err
	}
	me, err := user.Current()
	if err != nil {
		return nil, err
	}
	group, err := user.LookupGroupId(me.Gid)
	if err != nil {
		return nil, err
	}
	workers, err := l.output("taskset", "-c", *proxyCPUs, "nproc")
	if err != nil {
		return nil, err
	}
	fill := strings.NewReplacer("$USER", me.Username+" "+group.Name, "$WORKERS", workers, "$BACKEND", l.agent.address, "$DIR", s.dir, "$LISTEN", s.address)
	for _, name := range []string{"authz.js", "nginx.conf", "opa.yaml", "policy.rego"} {
		content, err := fs.ReadFile(baselineFiles, "baseline/"+name)
		if err := errors.Join(err, os.WriteFile(filepath.Join(s.dir, name), []byte(fill.Replace(string(content))), 0o600)); err != nil {
			return nil, err
		}
	}
	err = errors.Join(
		l.spawn(s, []string{"GOGC=800"}, "chrt", "--batch", "0", l.opa, "run", "--server", "--skip-version-check", "--addr", "unix://"+s.dir+"/opa.sock",
			"--log-level", "error", "--optimize-store-for-read-speed", "-c", "opa.yaml", "policy.rego", "data.json"),
		l.spawn(s, nil, "chrt", "--batch", "0", "/usr/sbin/nginx", "-p", s.dir, "-c", "nginx.conf", "-e", "stderr"))
	if err != nil {
		return nil, err
	}
	// It is ready, and really checks, once a junk token comes back from OPA as a 401.
	return s, l.await(s, func() bool {
		req, _ := http.NewRequest(http.MethodPost, "http://"+s.address, strings.NewReader(`{"method":"GetTask"}`))
		req.Header.Set("Authorization", "Bearer x")
		resp, err := http.DefaultClient.Do(req)
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusUnauthorized
	})
}

// A setup is what a scenario changes in hopguard's defaults.
type setup struct {
	agents []string          // each a name that the agent answers to, then any more keys, as in "small, may_call: [file1]"
	top    string            // top-level YAML
	limits string            // more limits
	rules  string            // Rego beside the ten rules
	files  map[string]string // more of them, by path
	// ownIssuer has hopguard issue the users' tokens.
	ownIssuer bool
}

// guard starts hopguard with its defaults, the rate limit aside, and the ten rules.
func (l *lab) guard(c setup) (*stack, error) {
	yaml := fmt.Sprintf("listen: ${LISTEN}\nadmin: ${ADMIN}\npolicies: ./policies\nlimits: {rate: off, %s}\n%s\nagents:\n", c.limits, c.top)
	if !c.ownIssuer {
		yaml = fmt.Sprintf("issuers: [{url: %q}]\n", l.issuer.url) + yaml
	}
	for _, a := range c.agents {
		name, more, _ := strings.Cut(a, ",")
		yaml += fmt.Sprintf("  %s: {url: 'http://%s/agents/%[1]s', audience: %[3]q, side_effects: false,%[4]s}\n", name, l.agent.address, audience, more)
	}
	files := map[string]string{"hopguard.yaml": yaml, "policies/rules.rego": tenRules + c.rules}
	maps.Copy(files, c.files)
	s, err := l.newStack(files)
	if err != nil {
		return nil, err
	}
	for s.admin == "" || s.admin == s.address {
		if s.admin, err = freeAddress(); err != nil {
			return nil, err
		}
	}
	env := s.env()
	if *profiles != "" {
		env = append(env, "HOPGUARD_PPROF=1")
	}
	if err := l.spawn(s, env, l.hopguard, "serve"); err != nil {
		return nil, err
	}
	return s, l.await(s, func() bool { _, err := s.get("/readyz"); return err == nil })
}

// env has the variables that hopguard's configuration refers to.
func (s *stack) env() []string { return []string{"LISTEN=" + s.address, "ADMIN=" + s.admin} }

// get fetches a path from hopguard's admin address.
func (s *stack) get(path string) ([]byte, error) {
	resp, err := http.Get("http://" + s.admin + path)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", path, resp.Status)
	}
	return io.ReadAll(resp.Body)
}

func (s *stack) goroutines() (int, error) {
	metrics, err := s.get("/metrics")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(metrics), "\ngo_goroutines ")
	line, _, _ := strings.Cut(rest, "\n")
	return strconv.Atoi(line)
}

func listening(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}
