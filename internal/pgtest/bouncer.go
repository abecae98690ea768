package pgtest

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// Bouncer starts PgBouncer in transaction mode in front of a database, and returns
// the URL to use in its place. Its three connections to the server take turns, so a
// client that counts on keeping one is soon found out.
func Bouncer(t testing.TB, database string) string {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil {
		missing(t, "PgBouncer")
	}
	u, err := url.Parse(database)
	check(t, err)
	dir, port := ownedDir(t), freePort(t)
	t.Cleanup(func() { os.RemoveAll(dir) })
	password, _ := u.User.Password()
	check(t, os.WriteFile(filepath.Join(dir, "users"), fmt.Appendf(nil, "%q %q\n", u.User.Username(), password), 0o644))
	check(t, os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), fmt.Appendf(nil, `[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = plain
auth_file = users
logfile = log
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`, u.Port(), port), 0o644))

	// The shell ends PgBouncer when its input closes, and so also after a test that is killed.
	cmd := exec.Command("sh", slices.Concat([]string{"-c", `"$@" & read _; kill $!; wait`, "sh"}, asOwner(), []string{program, "-q", "pgbouncer.ini"})...)
	cmd.Dir = dir
	pipe, err := cmd.StdinPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		pipe.Close()
		check(t, cmd.Wait())
	})

	u.Host = "127.0.0.1:" + port
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", u.Host); err == nil {
			conn.Close()
			return u.String()
		}
	}
	log, _ := os.ReadFile(filepath.Join(dir, "log"))
	t.Fatalf("PgBouncer did not start:\n%s", log)
	return ""
}
