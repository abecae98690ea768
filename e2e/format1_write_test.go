//go:build writeformat1

package e2e

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/internal/pgtest"
)

// TestWriteFormat1 writes testdata/format1 again. HOPGUARD_BIN must be the first release.
func TestWriteFormat1(t *testing.T) { eachFormat1World(t, writeFormat1) }

func writeFormat1(t *testing.T, w *format1World) {
	if w.onPostgres() {
		w.database = pgtest.URL(t)
	}
	w.configure("")
	w.Start()
	w.Written = time.Now()

	alice := w.As("alice", "hotels")
	r := alice.Send("any rooms?").OK(t)
	w.AliceTask, w.AliceContext = r.TaskID, r.ContextID
	alice.Send("and here?", `"contextId":"mine"`).OK(t)
	w.AliceUpstream = w.hotels.Last(t).ContextID

	w.CarolTask = w.As("carol", "travel").Send("plan a trip").OK(t).TaskID
	w.Caller("hotels", w.travel.Last(t).Token).Send("any rooms?").OK(t)

	hold := func(user string) string {
		w.As(user, "hotels").Send("any rooms?").OK(t)
		return w.As(user, "payments").Send("pay " + user).OK(t).TaskID
	}
	w.PendingHold, w.ApprovedHold, w.UsedHold = hold("dave"), hold("erin"), hold("frank")
	w.payments.NeverReached(t)
	w.Run("approvals", "approve", w.ApprovedHold)
	w.Run("approvals", "approve", w.UsedHold)
	w.UsedTask = w.Record(w.As("frank", "payments").Get(w.UsedHold).OK(t).Call).Task
	w.Run("keys", "rotate")

	w.Signal(syscall.SIGTERM) // a clean end puts all of that in the tables
	w.Wait()
	export := w.Run("audit", "export")
	w.Start()

	w.hook.Handle(func(c *harness.Call) { c.W.WriteHeader(http.StatusServiceUnavailable) })
	w.PushTask = w.As("grace", "hotels").RPC("SendMessage", pushMessage("http://"+w.address+"/hook/")).OK(t).TaskID
	relay := auditMust(url.Parse(pushRelay(w.hotels.Last(t))))
	pushNotify(w.URL+relay.Path, w.PushTask, "WORKING", "news").OK(t)
	// The third attempt is seconds away, so the kill does not fall in one, whose lease would have to run out.
	harness.Eventually(t, "the webhook has been tried twice", func() bool { return len(w.hook.Calls()) == 2 })
	time.Sleep(200 * time.Millisecond)
	w.BobTask = w.As("bob", "hotels").Send("any rooms?").OK(t).TaskID
	jwks := harness.Caller{URL: w.URL}.Do(http.MethodGet, "/.well-known/jwks.json", "").OK(t).Body
	w.Kill()

	noError(t, os.RemoveAll(w.fixture))
	noError(t, os.MkdirAll(w.fixture, 0o755))
	for name, content := range map[string]string{
		"facts.json":      string(auditMust(json.Marshal(w.format1Facts, jsontext.Multiline(true)))) + "\n",
		"export.jsonl":    export,
		"jwks.json":       string(jwks),
		"checkpoints.log": strings.Join(regexp.MustCompile(`.*audit checkpoint.*\n`).FindAllString(w.Log(), -1), ""),
	} {
		noError(t, os.WriteFile(filepath.Join(w.fixture, name), []byte(content), 0o644))
	}
	if w.onPostgres() {
		pgtest.Dump(t, w.database, filepath.Join(w.fixture, "dump.sql"))
		return
	}
	for _, name := range []string{"hopguard.db-shm", "hopguard.db.open.lock", "hopguard.db.serve.lock"} {
		noError(t, os.Remove(filepath.Join(w.dataDir(), name)))
	}
	noError(t, os.CopyFS(filepath.Join(w.fixture, "data"), os.DirFS(w.dataDir())))
}
