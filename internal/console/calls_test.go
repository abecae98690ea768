package console

import (
	"fmt"
	"html"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

// all returns the first group of each match.
func all(pattern, page string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(page, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

func rowsOf(page string) []string { return all(`id="row-(\w+)"`, page) }

// link returns where the page's "next" or "prev" link leads, or "".
func link(page, rel string) string {
	return strings.Join(all(`rel="`+rel+`" href="([^"#]+)`, page), "")
}

// walk returns the calls of a page and of all the older ones.
func (s *site) walk(t *testing.T, target string) (calls []string) {
	t.Helper()
	for target != "" {
		page := s.page(t, target)
		calls, target = append(calls, rowsOf(page)...), link(page, "next")
	}
	return calls
}

func TestEveryNumberOpensTheCallsThatItCounts(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		random := rand.New(rand.NewPCG(1, 2))
		pick := func(options ...string) string { return options[random.IntN(len(options))] }
		weights, recent := map[string]int{}, 0
		for i := range 500 {
			r := audit.Record{
				Time: time.Now().Add(-time.Duration(i*173) * time.Second), Caller: pick("", "travel", "expense"), Agent: pick("", "payments", "mail", "mis typed&x=1 "),
				Tool: pick("", "", "send"), Decision: pick(audit.Allow, audit.Deny, audit.Hold), Status: 200,
				Kind: pick(audit.KindCall, audit.KindCall, audit.KindCall, audit.KindAction, audit.KindNotification),
			}
			if r.Decision == audit.Deny && random.IntN(4) == 0 {
				r.Count = 1 + random.IntN(300)
			}
			if r.Decision == audit.Allow {
				r.Would, r.Draft = pick("", audit.Deny, audit.Hold), pick("", "", audit.Deny)
			}
			if i%10 == 0 {
				r.Time = r.Time.Add(-48 * time.Hour)
			} else if r.IsCall() {
				recent += r.Calls() + min(len(r.Would), 1) + min(len(r.Draft), 1) // those two have columns of their own
			}
			weights[s.record(t, r)] = r.Calls()
		}
		numbers := regexp.MustCompile(`href="(/calls[^"]+)">(?:[\w ]+<b>)?([\d,]+)<`).FindAllStringSubmatch(s.page(t, "/"), -1)
		shown := 0
		for _, n := range numbers {
			target, opened := html.UnescapeString(n[1]), 0
			for _, call := range s.walk(t, target) {
				opened += weights[call]
			}
			if total := all(`([\d,]+) calls? match`, s.page(t, target)); number(opened) != n[2] || !slices.Equal(total, n[2:]) {
				t.Errorf("%s is counted as %s, opens %d calls, and says that it has %s", target, n[2], opened, total)
			}
			shown += must(strconv.Atoi(strings.ReplaceAll(n[2], ",", "")))
		}
		if shown != 2*recent { // once at the top, and once in the table
			t.Errorf("%d numbers add up to %d, want twice %d", len(numbers), shown, recent)
		}
	})
}

func TestARowOfTheMapOpensOneCallersCalls(t *testing.T) {
	s := newSite(t)
	s.record(t, audit.Record{Time: time.Now(), Caller: "travel", Agent: "payments", Decision: audit.Deny})
	want := s.record(t, audit.Record{Time: time.Now(), Caller: "expense", Agent: "payments", Decision: audit.Deny, Count: 240})
	for _, pattern := range []string{`href="([^"]+)"><bdi>expense`, `href="([^"]+)"[^>]*>\s*<title>expense`} { // its row, and its arrow
		page := s.page(t, all(pattern, s.page(t, "/"))[0])
		if !slices.Equal(rowsOf(page), []string{want}) || !strings.Contains(page, "240 refused") {
			t.Errorf("%s leads to\n%s", pattern, page)
		}
	}
	if page := s.page(t, "/?around=expense"); strings.Contains(page, "travel") || !strings.Contains(page, "240") {
		t.Errorf("the map around expense:\n%s", page)
	}
}

func TestPagesListEachCallOnceInBothDirections(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		start := time.Now().Add(-time.Minute)
		for _, together := range []int{1, 7, 2 * pageSize} { // so many calls begin at each instant
			agent := fmt.Sprint("agent", together)
			var want []string
			for i := range 4*pageSize + 7 {
				want = append(want, s.record(t, audit.Record{Time: start.Add(time.Duration(i / together)), Agent: agent, Decision: audit.Deny}))
			}
			listed := s.walk(t, "/calls?agent="+agent)
			if !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(want))) {
				t.Fatalf("with %d together, %d calls are listed for %d", together, len(listed), len(want))
			}
			page := s.page(t, "/calls?agent="+agent)
			for link(page, "next") != "" {
				page = s.page(t, link(page, "next"))
			}
			back := rowsOf(page)
			for link(page, "prev") != "" {
				page = s.page(t, link(page, "prev"))
				newer := rowsOf(page)
				if link(page, "prev") == "" { // the newest page is always full
					newer = slices.DeleteFunc(newer, func(call string) bool { return slices.Contains(back, call) })
				}
				back = append(newer, back...)
			}
			if !slices.Equal(back, listed) || !strings.Contains(page, `id="live"`) {
				t.Errorf("with %d together, the way back has %d calls for %d", together, len(back), len(listed))
			}
		}
	})
}

func TestPagingOutlivesAChangeToTheLastRow(t *testing.T) {
	s := newSite(t)
	var records []audit.Record
	for i := range pageSize + 10 {
		r := audit.Record{Time: time.Now().Add(time.Duration(-i) * time.Microsecond), Decision: audit.Hold}
		r.Call = s.record(t, r)
		records = append(records, r)
	}
	first := s.page(t, "/calls?decision=hold")
	for _, r := range records {
		if r.Call == rowsOf(first)[pageSize-1] {
			r.Decision, r.Status = audit.Deny, 403
			s.record(t, r)
		}
	}
	second := rowsOf(s.page(t, link(first, "next")))
	if len(second) != 10 || slices.ContainsFunc(second, func(call string) bool { return strings.Contains(first, call) }) {
		t.Errorf("the second page has %d rows, or one of the first", len(second))
	}
	if w := s.do("GET", "/calls?before=yesterday"); w.Code != http.StatusBadRequest {
		t.Errorf("a start that is no time: %d", w.Code)
	}
}

func TestOnlyACallThatWentWellIsGreen(t *testing.T) {
	s := newSite(t)
	for r, want := range map[*audit.Record]string{
		{Status: 200, State: "completed"}:                          "allow",
		{Status: 200, State: "failed"}:                             "deny",
		{Status: 200, State: "rejected"}:                           "deny",
		{Status: 200, Reason: "agent_error"}:                       "deny",
		{Status: 502, Reason: "upstream_failed", State: "unknown"}: "deny",
		{}: "",
	} {
		r.Time, r.Decision = time.Now(), audit.Allow
		id := s.record(t, *r)
		for _, target := range []string{"/calls?id=" + id, "/chains/" + id} {
			if got := strings.Join(all(`class="badge (\w+)"`, s.page(t, target)), " "); got != want {
				t.Errorf("%s %s on %s has the colours %q, want %q", r.State, r.Reason, target, got, want)
			}
		}
	}
}

func TestALongChainShowsTheOpenedCallAndItsAncestors(t *testing.T) {
	s, start := newSite(t), time.Now().Add(-time.Hour)
	root := s.record(t, audit.Record{Time: start, Decision: audit.Allow, Status: 200})
	calls := []string{root}
	for i := 1; i < 2*chainSize+100; i++ {
		parent := calls[min(i-1, 2)] // three calls, one under the other, and all the rest under the third
		calls = append(calls, s.record(t, audit.Record{Time: start.Add(time.Duration(i) * time.Second), Chain: root, Parent: parent, Decision: audit.Allow, Status: 200}))
	}
	for _, i := range []int{0, 2, 30, chainSize + 50, len(calls) - 1} {
		page := s.page(t, "/chains/"+calls[i])
		shown := all(`id="call-(\w+)"`, page)
		if !slices.Contains(shown, calls[i]) || !slices.Equal(shown[:3], calls[:3]) || len(shown) > chainSize+3 || strings.Contains(page, "not on this page") {
			t.Errorf("the page of call %d has %d calls, and lacks it or an ancestor", i, len(shown))
		}
	}
	seen := map[string]bool{}
	for target := "/chains/" + root; target != ""; {
		page := s.page(t, target)
		for _, call := range all(`id="call-(\w+)"`, page) {
			seen[call] = true
		}
		target = link(page, "next")
	}
	if len(seen) != len(calls) {
		t.Errorf("its pages reach %d of %d calls", len(seen), len(calls))
	}
}
