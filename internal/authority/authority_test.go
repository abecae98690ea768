package authority

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/call/calltest"
	"github.com/hopguard/hopguard/internal/seal"
	"github.com/hopguard/hopguard/tokens"
)

var keeper = Keeper{Sealer: seal.New([32]byte{}), Name: calltest.Name, HoldLife: 24 * time.Hour}

// A world is a store and a clock.
type world struct {
	calltest.Marks
	now time.Time
}

func newWorld() *world { return &world{calltest.Marks{}, calltest.Noon} }

func (w *world) alice(scopes string, life time.Duration) call.Caller {
	subject := tokens.Subject{Issuer: "idp", ID: "alice"}
	return call.Caller{Origin: call.Origin{Subject: subject}, Grant: tokens.NewGrant(subject, tokens.NewScopes(scopes), w.now.Add(life))}
}

// give has c call an agent, whose authority's id is made from its name, and returns that agent as a caller.
func (w *world) give(c call.Caller, agent, callID string, poll bool) call.Caller {
	id := calltest.Name(agent)
	grant := Narrow(c.Grant, tokens.NewScopes("a b"), true, w.now)
	marks, handle := keeper.Give(Gift{Caller: c, Agent: agent, ID: id, Call: callID, Chain: "chain", Grant: grant, Poll: poll}, w.Facts(w.now, id), w.now)
	w.Put(marks...)
	return call.Caller{Ticket: keeper.Open(handle)}
}

func (w *world) join(t *testing.T, c call.Caller) (call.Caller, error) {
	t.Helper()
	for {
		facts := w.Facts(w.now, Holders(c)...)
		joined, moved, err := keeper.Join(c, facts, w.now)
		if facts.Err() != nil {
			t.Fatal(facts.Err())
		}
		if !moved {
			return joined, err
		}
		c = joined
	}
}

func (w *world) wantScopes(t *testing.T, c call.Caller, want string) call.Caller {
	t.Helper()
	joined, err := w.join(t, c)
	if got := joined.Grant.Scopes().String(); err != nil || got != want {
		t.Fatalf("holds %q, %v; want %q", got, err, want)
	}
	return joined
}

func (w *world) wantEnded(t *testing.T, c call.Caller) {
	t.Helper()
	if _, err := w.join(t, c); call.AsRefusal(err).Reason != call.AuthorityEnded {
		t.Fatalf("error = %v", err)
	}
}

func TestAuthorityShrinksAndEndsWithThoseAboveIt(t *testing.T) {
	w := newWorld()
	travel := w.give(w.alice("a b c", time.Hour), "travel", "1", false)
	expense := w.give(w.wantScopes(t, travel, "a b"), "expense", "2", false)
	w.wantScopes(t, expense, "a b")

	w.give(w.alice("a", time.Hour), "travel", "3", true)
	w.wantScopes(t, expense, "a")

	w.Put(End([]call.Key{calltest.Name("travel")}, w.now)...)
	w.wantEnded(t, expense)
	w.give(w.alice("a b", time.Hour), "travel", "4", true) // a poll that raced with the end
	w.wantEnded(t, travel)
	w.wantEnded(t, expense)
}

func TestOwnerRenewsAnAuthorityAndItsExpiredToken(t *testing.T) {
	w := newWorld()
	travel := w.give(w.alice("a b", time.Minute), "travel", "1", false)
	travel.Token = &tokens.Principal{Hop: &tokens.Hop{}, Scopes: tokens.NewScopes("a"), Expiry: w.now.Add(time.Minute)}
	w.now = w.now.Add(59 * time.Second)
	w.give(w.alice("a b", 5*time.Hour), "travel", "2", true)
	w.now = w.now.Add(time.Minute)
	if joined := w.wantScopes(t, travel, "a"); joined.Parent != "1" || joined.Ticket.Turn != "1" {
		t.Errorf("a poll began a turn: %+v", joined)
	}
	w.give(w.alice("a b", 5*time.Hour), "travel", "3", false)
	if joined := w.wantScopes(t, travel, "a"); joined.Ticket.Turn != "3" {
		t.Errorf("a message began no turn: %+v", joined.Ticket)
	}
	w.now = w.now.Add(MaxLife)
	w.wantEnded(t, travel)
}

func TestApprovalOutlastsTheTaskAboveItButNotItsCancellation(t *testing.T) {
	w := newWorld()
	travel := w.wantScopes(t, w.give(w.alice("a b", time.Minute), "travel", "1", false), "a b")
	approved := travel
	approved.Approval = &call.Approval{Cancels: Cancels(travel, call.Task{})}
	approved.Grant = w.alice("a", MaxLife).Grant
	pay := w.give(approved, "pay", "2", false)
	w.give(travel, "pay", "3", true)

	w.Put(End([]call.Key{travel.Ticket.ID}, w.now)...)
	w.now = w.now.Add(30 * time.Minute)
	ledger := w.give(w.wantScopes(t, pay, "a"), "ledger", "4", false)
	w.wantScopes(t, ledger, "a")

	w.Put(keeper.Cancel([]call.Key{travel.Ticket.ID}, w.now)...)
	for _, c := range []call.Caller{approved, pay, ledger} {
		w.wantEnded(t, c)
	}
}

func TestAuthorityOpensOnlyUnderItsOwnID(t *testing.T) {
	w := newWorld()
	w.give(w.alice("a b", time.Hour), "rich", "1", false)
	poor := w.give(w.alice("", time.Hour), "poor", "2", false)
	copied := w.Marks[calltest.Name("rich")][markAuthority]
	copied.Holder = calltest.Name("poor")
	w.Put(copied)
	w.wantEnded(t, poor)
}

func TestHandleOpensOnlyWhole(t *testing.T) {
	want := call.Ticket{Agent: "travel", ID: call.Key{1}, Chain: "c", Above: []call.Key{{2}, {3}}}
	handle := keeper.Handle(want)
	if got := keeper.Open(handle); !reflect.DeepEqual(*got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for n := range len(handle) {
		if keeper.Open(handle[:n]) != nil {
			t.Errorf("its first %d bytes opened", n)
		}
	}
}

// fill sets every field, so that one which is added and not encoded fails the test.
func fill(rng *rand.Rand, v reflect.Value) {
	switch p := v.Addr().Interface().(type) {
	case *time.Time:
		*p = time.UnixMicro(1 + rng.Int64N(1<<52))
	case *tokens.Scopes:
		*p = tokens.NewScopes("b:c a")
	case *[]string:
		*p = []string{"travel", "a-b"}
	case *string:
		*p = strings.Repeat([]string{"a", " ", "\x00", "é", "\xff"}[rng.IntN(5)], 1+rng.IntN(200))
	case *byte:
		*p = byte(rng.Uint32())
	default:
		if v.Kind() == reflect.Struct {
			for _, field := range v.Fields() {
				fill(rng, field)
			}
			return
		}
		if v.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), 3, 3))
		}
		for i := range v.Len() {
			fill(rng, v.Index(i))
		}
	}
}

func TestAuthoritySurvivesEncoding(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var want authority
		fill(rng, reflect.ValueOf(&want).Elem())
		encoded := encodeAuthority(want)
		if got, err := decodeAuthority(encoded); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
		if _, err := decodeAuthority(encoded[:len(encoded)-1]); !errors.Is(err, errMalformed) {
			t.Fatalf("a cut value gave %v", err)
		}
		// No input may panic.
		encoded[rng.IntN(len(encoded))] = byte(rng.Uint32())
		_, _ = decodeAuthority(encoded)
		_, _ = decodeAuthority1(encoded[:rng.IntN(len(encoded))])
		_, _ = decodeTicket1(encoded[:rng.IntN(len(encoded))])
	}
	if _, err := decodeTicket([]byte{15<<3 | 2, 0}); err == nil {
		t.Error("an unknown field was ignored")
	}
}
