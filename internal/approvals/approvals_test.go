package approvals

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/call/calltest"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

var (
	alice    = Decider{Name: "alice", User: subject}
	operator = Decider{Name: "olga", Operator: true}
	subject  = calltest.Name("alice")
)

// A world is a Book whose clock the test moves.
type world struct {
	Book
	t   *testing.T
	dir string
	now time.Time
}

func newWorld(t *testing.T) *world { return openWorld(t, t.TempDir()) }

func openWorld(t *testing.T, dir string) *world {
	s, err := store.Open(t.Context(), store.Options{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	w := &world{t: t, dir: dir, now: time.Now()}
	w.Book = Book{Store: s, Now: func() time.Time { return w.now }}
	return w
}

func (w *world) must(h *Hold, err error) *Hold {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
	return h
}

func attempt(text string) Attempt {
	return Attempt{Owner: call.Key{1}, Conversation: call.Key{2}, Context: "c", Identity: IdentityOf(calltest.Text(text))}
}

func (w *world) tryHold(text string, limit int) (*Hold, error) {
	a := attempt(text)
	h, _, err := w.Open(w.t.Context(), Hold{
		Shown:    Shown{ID: NewID(w.now), Protocol: "a2a", Subject: "alice", Issuer: "idp", Context: a.Context, Created: w.now, Expires: w.now.Add(24 * time.Hour)},
		Internal: Internal{Owner: a.Owner.Hex(), SubjectKey: subject.Hex(), Conversation: a.Conversation, Identity: a.Identity, Digest: a.Identity, Summary: text},
	}, Request{Stored: []byte(text)}, limit)
	return h, err
}

func (w *world) hold(text string) *Hold { return w.must(w.tryHold(text, 100)) }
func (w *world) get(h *Hold) *Hold      { return w.must(w.Get(w.t.Context(), h.ID)) }
func (w *world) approve(h *Hold) *Hold  { return w.must(w.Approve(w.t.Context(), h.ID, alice)) }
func (w *world) claim(h *Hold) error    { return w.Claim(w.t.Context(), h) }

func (w *world) send(h *Hold, state call.HoldState) *Hold {
	return w.get(w.must(h, errors.Join(w.claim(w.approve(h)), w.Settle(w.t.Context(), h.ID, Outcome{State: state}))))
}

func (w *world) wantState(h *Hold, want call.HoldState) {
	w.t.Helper()
	if got := w.get(h).State; got != want {
		w.t.Fatalf("the hold is %s, want %s", got, want)
	}
}

// want checks what becomes of an attempt: it "repeats" a hold, is "held" for one, or is "free".
func (w *world) want(a Attempt, want string) {
	w.t.Helper()
	holds, err := w.OfSubject(w.t.Context(), subject)
	got, m := "free", a.Match(holds, w.now)
	if m.Repeats != nil {
		got = "repeats"
	} else if len(m.Earlier) > 0 {
		got = "held"
	}
	if err != nil || got != want {
		w.t.Fatalf("the attempt is %s, want %s (%v)", got, want, err)
	}
}

func TestAHoldBearsOnlyOnItsOwnerConversationAndTool(t *testing.T) {
	w := newWorld(t)
	w.hold("pay 5")
	w.want(attempt("pay 5"), "repeats")
	w.want(attempt("pay five"), "held")
	for change, want := range map[*Attempt]string{{Owner: call.Key{9}}: "free", {Conversation: call.Key{9}}: "free", {Tool: "other"}: "free", {Context: "other"}: "held"} {
		a := attempt("pay 5")
		if change.Owner != (call.Key{}) {
			a.Owner = change.Owner
		}
		if change.Conversation != (call.Key{}) {
			a.Conversation = change.Conversation
		}
		a.Tool, a.Context = change.Tool, a.Context+change.Context
		w.want(a, want)
	}
}

func TestWhatFollowsEachOutcome(t *testing.T) {
	same, other := attempt("pay 5"), attempt("pay five")
	for _, state := range []call.HoldState{call.HoldDone, call.HoldFailed, call.HoldUnknown} {
		w := newWorld(t)
		h := w.send(w.hold("pay 5"), state)
		w.want(other, "held")
		w.must(h, w.Tell(t.Context(), h, false))
		w.want(other, map[bool]string{true: "held", false: "free"}[state == call.HoldUnknown])
		w.want(same, "repeats")
		w.must(h, w.Tell(t.Context(), w.get(h), true))
		w.want(same, "held")
		w.now = w.now.Add(Aftermath)
		w.want(same, "free")
		w.want(other, "free")
		if w.must(w.Tidy(t.Context(), h.ID)).Summary != "" {
			t.Error("the summary outlasts the aftermath")
		}
	}

	w := newWorld(t)
	w.must(w.Deny(t.Context(), w.hold("pay 5").ID, alice))
	w.want(other, "held")
	w.now = w.now.Add(23 * time.Hour)
	w.want(other, "free")
	w.want(same, "repeats")
	w.now = w.now.Add(time.Hour)
	w.want(same, "free")
}

func TestTimeAloneMovesAHold(t *testing.T) {
	w := newWorld(t)
	waiting, unsent, abandoned := w.hold("1"), w.approve(w.hold("2")), w.approve(w.hold("3"))
	w.must(nil, w.claim(abandoned))
	w.now = w.now.Add(Lease - time.Second)
	w.must(nil, w.Renew(t.Context(), abandoned.ID))
	w.now = w.now.Add(Lease - time.Second)
	w.wantState(abandoned, call.HoldSending)

	w.now = w.now.Add(SendWithin)
	w.wantState(abandoned, call.HoldUnknown)
	w.wantState(unsent, call.HoldPending)
	if w.claim(unsent) == nil {
		t.Error("an old approval was sent")
	}
	w.now = w.now.Add(24 * time.Hour)
	w.wantState(waiting, call.HoldExpired)
	if _, err := w.Approve(t.Context(), waiting.ID, alice); !errors.Is(err, ErrClosed) {
		t.Errorf("approving an expired hold: %v", err)
	}
}

func TestWhoMayDecide(t *testing.T) {
	claims := jsontext.Value(`{"sub": "pairwise-1", "oid": "object-7", "email": "Alice@Example.com"}`)
	own := Internal{SubjectKey: subject.Hex(), Names: NamesIn("https://idp", claims)}
	confirm := &Hold{Shown: Shown{Subject: "alice", Issuer: "https://idp"}, Internal: own}
	company := &Hold{Shown: Shown{Subject: "alice", Issuer: "https://idp", OperatorOnly: true}, Internal: own}
	inConsole := func(issuer, claims string) Decider {
		return Decider{Operator: true, Names: NamesIn(issuer, jsontext.Value(claims))}
	}
	for name, c := range map[string]struct {
		who              Decider
		confirm, company bool
	}{
		"its user":                       {alice, true, false},
		"another user":                   {Decider{User: calltest.Name("bob")}, false, false},
		"nobody":                         {Decider{}, false, false},
		"a user who only has her names":  {Decider{User: calltest.Name("bob"), Names: own.Names}, false, false},
		"the command line":               {operator, true, true},
		"another operator":               {inConsole("https://idp", `{"sub": "olga", "email": "olga@example.com"}`), true, true},
		"another issuer's alice":         {inConsole("https://other", `{"sub": "alice"}`), true, true},
		"she, in the console":            {inConsole("https://idp", `{"sub": "alice"}`), true, false},
		"she, at the issuer respelt":     {inConsole("https://IDP/", `{"sub": "alice"}`), true, false},
		"she, by her token's sub":        {inConsole("https://idp", `{"sub": "pairwise-1"}`), true, false},
		"she, at Entra's other issuer":   {inConsole("https://other", `{"sub": "pairwise-2", "oid": "object-7"}`), true, false},
		"she, by her address, elsewhere": {inConsole("https://other", `{"sub": "7", "upn": "alice@example.COM"}`), true, false},
	} {
		if c.who.May(confirm) != c.confirm || c.who.May(company) != c.company {
			t.Errorf("%s may confirm: %t, and allow: %t", name, c.who.May(confirm), c.who.May(company))
		}
	}
	if alice.May(&Hold{Shown: Shown{Subject: "cron", Issuer: tokens.AgentIssuer}, Internal: own}) {
		t.Error("an agent decided its own hold")
	}
}

func TestAGistKeepsTheAmount(t *testing.T) {
	filler := strings.Repeat("as we agreed earlier ", 100)
	for text, want := range map[string]string{
		"Pay\n\n 5 EUR": "Pay 5 EUR",
		"Dear payments, " + filler + "pay 50,000 EUR " + filler:        "… pay 50,000 EUR …",
		`{` + strings.Repeat(`"note":"x","`, 50)[:599] + `"amount":5}`: `amount":5}`,
	} {
		if got := Gist(Summarize(calltest.Text(text)), 80); !strings.HasSuffix(got, want) || len(got) > 80+len("…") {
			t.Errorf("the gist is %q, and should end in %q", got, want)
		}
	}
}

func TestAnyRaceSendsAtMostOnce(t *testing.T) {
	w, rng := newWorld(t), rand.New(rand.NewPCG(5, 6))
	for round := range 20 {
		h := w.hold(string(rune('a' + round)))
		var sent, stopped atomic.Int32
		var wg sync.WaitGroup
		for range 8 {
			move := rng.IntN(8)
			wg.Go(func() {
				var err error
				switch move {
				case 0:
					_, err = w.Deny(t.Context(), h.ID, operator)
				case 1:
					_, err = w.Cancel(t.Context(), h.ID)
				default:
					if seen, _ := w.Approve(t.Context(), h.ID, alice); w.claim(seen) == nil {
						sent.Add(1)
					}
					return
				}
				if err == nil {
					stopped.Add(1)
				}
			})
		}
		wg.Wait()
		if sent.Load()+stopped.Load() != 1 {
			t.Fatalf("sent %d times and stopped %d times", sent.Load(), stopped.Load())
		}
		if _, err := w.requestDoc(t.Context(), h); !errors.Is(err, ErrClosed) {
			t.Fatalf("the request is still kept: %v", err)
		}
	}
}

func TestRetriesShareAHoldAndOthersAreLimited(t *testing.T) {
	w := newWorld(t)
	first := w.must(w.tryHold("1", 1))
	if again := w.must(w.tryHold("1", 1)); again.ID != first.ID {
		t.Errorf("a retry of %s is %s", first.ID, again.ID)
	}
	if _, err := w.tryHold("2", 1); !errors.Is(err, ErrTooMany) {
		t.Errorf("past the limit: %v", err)
	}
	w.must(w.Cancel(t.Context(), first.ID))
	if again := w.must(w.tryHold("1", 1)); again.ID == first.ID {
		t.Error("a cancelled hold came back")
	}
}

func TestACopyOfAnApprovalIsKnown(t *testing.T) {
	w := newWorld(t)
	h := w.approve(w.hold("pay 5"))
	w.must(nil, w.Store.Close())
	time.Sleep(20 * time.Millisecond) // a file's times move in ticks
	backup := filepath.Join(t.TempDir(), "backup")
	w.must(nil, os.CopyFS(backup, os.DirFS(w.dir)))
	for dir, want := range map[string]bool{w.dir: false, backup: true} {
		if got, err := openWorld(t, dir).Restored(t.Context(), h); got != want || err != nil {
			t.Errorf("restored = %v, %v; want %v", got, err, want)
		}
	}
}
