// Package pgtest gives tests a real PostgreSQL on loopback.
package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// A Server is a PostgreSQL cluster in a temporary folder.
type Server struct {
	bin, dir, port, password string
	as                       []string // runs a command as the cluster's owner
}

var shared struct {
	sync.Mutex
	*Server
}

// URL returns a new, empty database on a server that the tests of this process
// share. The server is stopped and removed when the process ends.
func URL(t testing.TB) string {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.Server == nil {
		shared.Server, _ = start(t)
	}
	return shared.URL(t)
}

// New starts a server for one test, which may Stop and Start it.
func New(t testing.TB) *Server {
	t.Helper()
	s, remove := start(t)
	t.Cleanup(remove)
	return s
}

// janitors keeps the pipes open, which the garbage collector would close.
var janitors sync.Map

func start(t testing.TB) (_ *Server, remove func()) {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if path, err := exec.LookPath("initdb"); err == nil {
		found = append(found, path)
	}
	if len(found) == 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("PostgreSQL is not installed")
		}
		t.Skip("PostgreSQL is not installed")
	}
	dir, err := os.MkdirTemp("", "pgtest")
	check(t, err)
	s := &Server{bin: filepath.Dir(found[len(found)-1]), dir: dir, password: rand.Text()}

	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		s.as = []string{"setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"}
	}
	// This waits for its input to close, so it also cleans up after a test that is killed.
	janitor := exec.Command("sh", "-c", `trap '' INT; read _; "$@" -D "$0/data" -m immediate stop; rm -rf "$0"`, dir)
	janitor.Args = append(append(janitor.Args, s.as...), filepath.Join(s.bin, "pg_ctl"))
	janitor.Dir = os.TempDir()
	pipe, err := janitor.StdinPipe()
	check(t, err)
	check(t, janitor.Start())
	janitors.Store(s, pipe)

	check(t, os.WriteFile(filepath.Join(dir, "password"), []byte(s.password), 0o600))
	if len(s.as) > 0 {
		check(t, exec.Command("chown", "-R", "nobody", dir).Run())
	}
	s.run(t, "initdb", "-D", "data", "-U", "hopguard", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "--no-sync")
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	s.port = strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
	check(t, l.Close())
	s.Start(t)
	return s, func() {
		pipe.Close()
		check(t, janitor.Wait())
	}
}

// Start starts a stopped server, on the port that it had.
func (s *Server) Start(t testing.TB) {
	t.Helper()
	s.run(t, "pg_ctl", "-D", "data", "-l", "log", "-w", "-o", "-h 127.0.0.1 -p "+s.port+" -k '' -N 300", "start")
}

// Stop stops the server as a crash would.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	s.run(t, "pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")
}

// URL returns a new, empty database.
func (s *Server) URL(t testing.TB) string {
	t.Helper()
	url := func(name string) string {
		return fmt.Sprintf("postgres://hopguard:%s@127.0.0.1:%s/%s?sslmode=disable", s.password, s.port, name)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, url("postgres"))
	check(t, err)
	defer conn.Close(ctx)
	name := "test_" + strings.ToLower(rand.Text())
	_, err = conn.Exec(ctx, "CREATE DATABASE "+name)
	check(t, err)
	return url(name)
}

func (s *Server) run(t testing.TB, program string, args ...string) {
	t.Helper()
	line := append(append(append([]string{}, s.as...), filepath.Join(s.bin, program)), args...)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Dir = s.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
		t.Fatalf("%s: %v\n%s%s", program, err, out, log)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
