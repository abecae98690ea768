// Package harness runs the hopguard binary, and the peers around it, for
// end-to-end tests. Everything listens on loopback, ends with its test, and is
// safe under t.Parallel.
//
//	agent := harness.NewMock(t)
//	agent.Require("travel:plan")
//	p := harness.Start(t, `
//		agents:
//		  travel: {url: `+agent.URL+`}
//	`)
//
//	p.As("bob", "travel").Send("hi").Refused(t, 403, "insufficient_scope")
//	agent.NeverReached(t)
//
//	r := p.As("alice", "travel", "travel:plan").Send("hi").OK(t)
//	r.Text                                 // "echo: hi"; also TaskID, ContextID, State
//	r.Body.Str("result.task.status.state") // any field
//	agent.Last(t).Claims().Str("sub")      // what the agent was sent
//	p.Record(r.Call).Decision              // what was recorded
//
// The parts:
//
//   - [Proxy] is one `hopguard serve` with its folder and its commands. Use
//     [New] in place of [Start] to write files or learn the URL first.
//   - [Agent] is an agent of an official SDK behind a recorder. [Agent.Handle]
//     answers in its place, with anything at all.
//   - [Caller] speaks plain HTTP: JSON-RPC, REST and SSE.
//   - [Client] is a client of an official SDK, on a binding of your choice.
//
// Unless told otherwise, an agent goes by the text that it is sent:
//
//	"hello"   a plain message, "echo: hello"
//	"ask"     input-required; the next message on that task is treated afresh
//	"wait"    working, until the task is cancelled
//	"slow"    working, and half a second later as below
//	the rest  working, an artifact in two chunks ("echo: ", the text), completed
//
// The binary is built once for each test run, with the race detector if the
// tests have it. HOPGUARD_BIN names one to use instead.
package harness

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/lockedfile"
)

// patience bounds every wait. It is long because a passing test never uses it up.
const patience = 30 * time.Second

// scratch holds what lasts for the whole test run.
var scratch string

// Main runs the tests, and then removes what they shared. Call it from TestMain.
func Main(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "hopguard-e2e-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

// Root returns the root of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "..", "..", "..")
}

// Binary returns the path of the hopguard binary under test.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	check(t, err)
	return path
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("HOPGUARD_BIN"); path != "" {
		return path, nil
	}
	if err := touchSources(); err != nil {
		return "", err
	}
	name, args := "hopguard", []string{"build", "-buildvcs=false", "-ldflags=-w"}
	if Race() {
		name, args = "hopguard-race", append(args, "-race")
	}
	// Building over the last run's binary skips the link when nothing changed.
	// This run keeps a copy, so that a later build cannot swap it mid-test.
	kept, own := filepath.Join(cacheDir(), name), filepath.Join(scratch, "hopguard")
	return own, locked(name, func() error {
		if err := run(Root(), "go", append(args, "-o", kept, "./cmd/hopguard")...); err != nil {
			return err
		}
		return run(Root(), "cp", kept, own)
	})
})

// Race reports whether the tests, and so the binary, have the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// touchSources reads the product's folders. go test caches a result by the
// files that the test looked at, and cannot see what a child `go build` reads.
func touchSources() error {
	return filepath.WalkDir(Root(), func(_ string, d fs.DirEntry, err error) error {
		if err == nil && (d.Name() == ".git" || d.Name() == "node_modules") {
			return filepath.SkipDir
		}
		return nil
	})
}

func cacheDir() string {
	dir, _ := os.UserCacheDir()
	return filepath.Join(dir, "hopguard-e2e")
}

// locked runs f while no other test process runs a step of the same name.
func locked(name string, f func() error) error {
	if err := os.MkdirAll(cacheDir(), 0o700); err != nil {
		return err
	}
	unlock, err := lockedfile.MutexAt(filepath.Join(cacheDir(), name+".lock")).Lock()
	if err != nil {
		return err
	}
	defer unlock()
	return f()
}

func run(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// Need returns the path of a program. Without it the test is skipped, or fails in CI.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skipf("%s is not installed", program)
	}
	check(t, err)
	return path
}

// Addr returns a free loopback host:port that stays the test's own until it ends.
func Addr(t testing.TB) string {
	t.Helper()
	for range 1000 {
		// Below the range that the kernel hands out, only other tests compete,
		// and holding the UDP port of the same number keeps them off.
		addr := fmt.Sprintf("127.0.0.1:%d", 15000+rand.IntN(17000))
		claim, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		t.Cleanup(func() { claim.Close() })
		// Not tried by listening: a process forked just then would hold the port for a moment.
		taken, err := net.Dial("tcp", addr)
		if err != nil {
			return addr
		}
		taken.Close()
	}
	t.Fatal("no free port on loopback")
	return ""
}

// Eventually waits until done returns true, and fails the test if it never does.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
