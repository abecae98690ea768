package e2e

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	_ "github.com/jackc/pgx/v5/stdlib"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/internal/pgtest"
)

// format1Facts are what callers were told as a fixture was written. See testdata/format1/README.md.
type format1Facts struct {
	Written time.Time

	AliceTask, AliceContext string // at hotels, which therefore taints her
	AliceUpstream           string // what hotels was sent for the context that she chose, "mine"
	BobTask                 string // at hotels, just before the kill: on SQLite it is only in the backlog, as is his taint
	CarolTask               string // at travel, which read hotels for it
	PushTask                string // Grace's, at hotels. Its notification, "news", is still queued

	// Holds at payments, each of the text "pay " and its owner's name.
	PendingHold  string // Dave's
	ApprovedHold string // Erin's, approved and not used
	UsedHold     string // Frank's, approved and sent
	UsedTask     string // the task that payments made of it
}

// A format1World is a proxy and its peers, at the addresses that a fixture has in its pins and queue.
type format1World struct {
	*harness.Proxy
	format1Facts
	hotels, travel, payments, hook *harness.Agent

	fixture  string // its folder
	address  string // of all the peers
	database string // a PostgreSQL URL, or ""
}

const format1Secret = "the secret of the format 1 fixture"

// eachFormat1World runs a test for each database. The proxy is yet to be configured.
func eachFormat1World(t *testing.T, test func(*testing.T, *format1World)) {
	t.Parallel()
	// These ports are below those of harness.Addr.
	for name, address := range map[string]string{"sqlite": "127.0.0.1:14681", "postgres": "127.0.0.1:14682"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.Binary(t) // built first, so that the address is not held meanwhile
			mux := serveAt(t, address)
			w := &format1World{Proxy: harness.New(t), fixture: filepath.Join("testdata", "format1", name), address: address}
			for name, peer := range map[string]**harness.Agent{"hotels": &w.hotels, "travel": &w.travel, "payments": &w.payments, "hook": &w.hook} {
				*peer = harness.NewWebhook(t)
				(*peer).SetCard(w.card(name, "as pinned"))
				(*peer).Handle(func(c *harness.Call) { c.Task("working", "ok") })
				mux.Handle("/"+name+"/", http.StripPrefix("/"+name, *peer))
			}
			test(t, w)
		})
	}
}

// serveAt waits its turn for an address, which other tests may hold.
func serveAt(t *testing.T, address string) *http.ServeMux {
	socket, err := net.Listen("tcp", address)
	for deadline := time.Now().Add(5 * time.Minute); err != nil && time.Now().Before(deadline); {
		time.Sleep(50 * time.Millisecond)
		socket, err = net.Listen("tcp", address)
	}
	noError(t, err)
	mux := http.NewServeMux()
	server := &http.Server{Handler: mux}
	t.Cleanup(func() { server.Close() })
	go server.Serve(socket) //nolint:errcheck // it returns when closed
	return mux
}

func (w *format1World) card(agent, description string) string {
	return `{"name":"` + agent + `","description":"` + description + `","version":"1","capabilities":{"pushNotifications":true},
		"defaultInputModes":["text/plain"],"defaultOutputModes":["text/plain"],"skills":[],
		"supportedInterfaces":[{"url":"http://` + w.address + `/` + agent + `/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]}`
}

func (w *format1World) onPostgres() bool { return filepath.Base(w.fixture) == "postgres" }

func (w *format1World) dataDir() string { return filepath.Join(w.Dir, "hopguard-data") }

// configure takes more top-level YAML.
func (w *format1World) configure(more string) {
	if w.onPostgres() {
		more += "\ndatabase: " + w.database + "\nsecret: " + format1Secret
	}
	w.Configure(more + strings.ReplaceAll(`
		public_url: http://127.0.0.1:14680
		push: {allow: [127.0.0.1/32]}
		agents:
		  hotels: {url: "http://PEERS/hotels", side_effects: false}
		  travel: {url: "http://PEERS/travel", side_effects: false, may_call: [hotels, payments]}
		  payments: {url: "http://PEERS/payments", side_effects: true}
	`, "PEERS", w.address))
}

// restore gives the proxy a copy of the fixture, as if it had just been written, and configures it.
func (w *format1World) restore(t *testing.T, moreYAML string) {
	noError(t, json.Unmarshal(w.file(t, "facts.json"), &w.format1Facts))
	secret := format1Secret
	if w.onPostgres() {
		w.database = pgtest.Restore(t, filepath.Join(w.fixture, "dump.sql"))
	} else {
		noError(t, os.CopyFS(w.dataDir(), os.DirFS(filepath.Join(w.fixture, "data"))))
		secret = strings.TrimSpace(string(w.file(t, "data/hopguard.key")))
	}
	db := w.openDatabase(t)
	defer db.Close()
	w.rejuvenate(t, db, secret, time.Since(w.Written))
	w.configure(moreYAML)
}

func (w *format1World) file(t *testing.T, name string) []byte {
	content, err := os.ReadFile(filepath.Join(w.fixture, name))
	noError(t, err)
	return content
}

func (w *format1World) openDatabase(t *testing.T) *sql.DB {
	driver, name := "pgx", w.database
	if !w.onPostgres() {
		driver, name = "sqlite3", filepath.Join(w.dataDir(), "hopguard.db")
	}
	db, err := sql.Open(driver, name)
	noError(t, err)
	return db
}

// rejuvenate moves the times in marks and documents forward, and leaves the store in format 1.
func (w *format1World) rejuvenate(t *testing.T, db *sql.DB, secret string, age time.Duration) {
	exec := func(text string, args ...any) {
		_, err := db.Exec(text, args...)
		noError(t, err)
	}
	for _, column := range [][2]string{{"marks", "expires"}, {"docs", "expires"}, {"docs", "due"}} {
		exec(`UPDATE `+column[0]+` SET `+column[1]+` = `+column[1]+` + $1 WHERE `+column[1]+` < 9223372036854775807`, age.Microseconds())
	}

	keys := auditMust(hkdf.Key(sha256.New, []byte(secret), nil, "hopguard store", 32))
	box := auditMust(cipher.NewGCMWithRandomNonce(auditMust(aes.NewCipher(keys))))
	timestamp := regexp.MustCompile(`\b20\d\d-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`)
	for _, doc := range selectAll(t, db, `SELECT kind, key, value FROM docs`) {
		label := protowire.AppendBytes(protowire.AppendBytes(nil, doc[0]), doc[1])
		value := timestamp.ReplaceAllFunc(auditMust(box.Open(nil, nil, doc[2], label)), func(text []byte) []byte {
			return auditMust(time.Parse(time.RFC3339Nano, string(text))).Add(age).AppendFormat(nil, time.RFC3339Nano)
		})
		exec(`UPDATE docs SET value = $1 WHERE kind = $2 AND key = $3`, box.Seal(nil, nil, value, label), string(doc[0]), doc[1])
	}

	if w.onPostgres() {
		return
	}
	backlog := selectAll(t, db, `SELECT id, body FROM backlog`)
	if len(backlog) == 0 {
		t.Fatal("the fixture has no backlog")
	}
	for _, row := range backlog {
		// Each change is a letter, two numbers, and the rest behind its length. A mark's first number is its expiry.
		for change := row[1]; len(change) > 0; {
			if change[0] == 'm' {
				binary.BigEndian.PutUint64(change[1:], binary.BigEndian.Uint64(change[1:])+uint64(age.Microseconds()))
			}
			_, n := protowire.ConsumeBytes(change[17:])
			change = change[17+n:]
		}
		exec(`UPDATE backlog SET body = $1 WHERE id = $2`, row[1], string(row[0]))
	}
}

func selectAll(t *testing.T, db *sql.DB, query string) (all [][][]byte) {
	rows, err := db.Query(query)
	noError(t, err)
	defer rows.Close()
	for rows.Next() {
		row := make([][]byte, len(auditMust(rows.Columns())))
		into := make([]any, len(row))
		for i := range row {
			into[i] = &row[i]
		}
		noError(t, rows.Scan(into...))
		all = append(all, row)
	}
	noError(t, rows.Err())
	return all
}
