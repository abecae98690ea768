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
	"slices"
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
	s, remove := prepare(t, rand.Text())
	check(t, os.WriteFile(filepath.Join(s.dir, "password"), []byte(s.password), 0o644))
	s.run(t, "initdb", "-D", "data", "-U", "hopguard", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "--no-sync")
	s.Start(t)
	return s, remove
}

// prepare returns a server that has a folder and a port, and no data yet.
func prepare(t testing.TB, password string) (_ *Server, remove func()) {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if path, err := exec.LookPath("initdb"); err == nil && len(found) == 0 {
		found = append(found, path)
	}
	if len(found) == 0 {
		missing(t, "PostgreSQL")
	}
	s := &Server{bin: filepath.Dir(found[len(found)-1]), dir: ownedDir(t), port: freePort(t), password: password}

	// This waits for its input to close, so it also cleans up after a test that is killed.
	janitor := exec.Command("sh", "-c", `trap '' INT; read _; "$@" -D "$0/data" -m immediate stop; rm -rf "$0"`, s.dir)
	janitor.Args = append(append(janitor.Args, asOwner()...), filepath.Join(s.bin, "pg_ctl"))
	janitor.Dir = os.TempDir()
	pipe, err := janitor.StdinPipe()
	check(t, err)
	check(t, janitor.Start())
	janitors.Store(s, pipe)
	return s, func() {
		pipe.Close()
		check(t, janitor.Wait())
	}
}

func missing(t testing.TB, program string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(program, "is not installed")
	}
	t.Skip(program, "is not installed")
}

// asOwner goes before a command. PostgreSQL and PgBouncer refuse to run as root.
func asOwner() []string {
	if os.Geteuid() != 0 {
		return nil
	}
	return []string{"setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"}
}

// ownedDir returns a new folder that only the user of asOwner can enter.
func ownedDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "pgtest")
	check(t, err)
	if os.Geteuid() == 0 {
		check(t, exec.Command("chown", "nobody", dir).Run())
	}
	return dir
}

func freePort(t testing.TB) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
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

// Address returns the server's host and port.
func (s *Server) Address() string { return "127.0.0.1:" + s.port }

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://hopguard:%s@%s/%s?sslmode=disable", s.password, s.Address(), database)
}

// URL returns a new, empty database.
func (s *Server) URL(t testing.TB) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	Exec(t, s.url("postgres"), "CREATE DATABASE "+name)
	return s.url(name)
}

// Exec runs each text of SQL in a database, on one connection.
func Exec(t testing.TB, database string, texts ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, database)
	check(t, err)
	defer conn.Close(ctx)
	for _, text := range texts {
		_, err := conn.Exec(ctx, text)
		check(t, err)
	}
}

// Standby starts a copy of s that follows it.
func (s *Server) Standby(t testing.TB) *Server {
	t.Helper()
	standby, remove := prepare(t, s.password)
	t.Cleanup(remove)
	standby.run(t, "pg_basebackup", "-d", s.url("postgres"), "-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	standby.Start(t)
	return standby
}

// Promote makes a standby a primary.
func (s *Server) Promote(t testing.TB) {
	t.Helper()
	s.run(t, "pg_ctl", "-D", "data", "-w", "promote")
}

// HandOver is a planned switchover: s sends its standby all that it has, and comes back as that one's standby.
func (s *Server) HandOver(t testing.TB, standby *Server) {
	t.Helper()
	Exec(t, s.url("postgres"), "ALTER SYSTEM SET primary_conninfo = '"+standby.url("postgres")+"'",
		// A commit now waits for the standby, which shows that it is connected.
		"ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()", "CREATE TABLE handed_over ()")
	s.run(t, "pg_ctl", "-D", "data", "-m", "fast", "-w", "stop")
	standby.Promote(t)
	check(t, os.WriteFile(filepath.Join(s.dir, "data", "standby.signal"), nil, 0o644))
	s.Start(t)
}

// RefuseWrites makes the server read-only or writable, for its open connections too.
func (s *Server) RefuseWrites(t testing.TB, refuse bool) {
	t.Helper()
	Exec(t, s.url("postgres"), "ALTER SYSTEM SET default_transaction_read_only = "+strconv.FormatBool(refuse), "SELECT pg_reload_conf()")
}

func (s *Server) run(t testing.TB, program string, args ...string) {
	t.Helper()
	line := slices.Concat(asOwner(), []string{filepath.Join(s.bin, program)}, args)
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

// Dump writes a database of the shared server to a file, with pg_dump.
func Dump(t testing.TB, database, file string) {
	t.Helper()
	client(t, "pg_dump", "--no-owner", "--file", file, database)
}

// Restore returns a new database of the shared server, which has what Dump wrote.
func Restore(t testing.TB, file string) (database string) {
	t.Helper()
	database = URL(t)
	client(t, "psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", file, database)
	return database
}

func client(t testing.TB, program string, args ...string) {
	t.Helper()
	if out, err := exec.Command(filepath.Join(shared.bin, program), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}
