package e2e

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hopguard/hopguard/e2e/harness"
)

// A tab is what these tests need of a browser, so that they run in two.
type tab struct {
	t        *testing.T
	open     func(url string)
	evaluate func(expression string) (string, error)
}

var browsers = map[string]func(*testing.T) tab{
	"chromium": func(t *testing.T) tab {
		b := newBrowser(t)
		return tab{t, func(url string) { b.run(chromedp.Navigate(url)) }, func(expression string) (string, error) {
			return chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
		}}
	},
	"firefox": func(t *testing.T) tab {
		f := harness.NewFirefox(t)
		return tab{t, func(url string) { f.Do("WebDriver:Navigate", `{"url":`+harness.Quote(url)+`}`) }, f.Evaluate}
	},
}

// do evaluates an expression in which $ is querySelector.
func (b tab) do(expression string) string {
	b.t.Helper()
	value, err := b.evaluate("(($) => (" + expression + "))((s) => document.querySelector(s))")
	if err != nil {
		b.t.Fatal(expression, err)
	}
	return value
}

func (b tab) await(condition string) {
	b.t.Helper()
	harness.Eventually(b.t, condition, func() bool {
		value, _ := b.evaluate("(($) => document.readyState == 'complete' && !!(" + condition + "))((s) => document.querySelector(s))")
		return value == "true"
	})
}

func (b tab) top(row string) float64 {
	b.t.Helper()
	return cardsMust(strconv.ParseFloat(b.do(`$("`+row+`").getBoundingClientRect().top`), 64))
}

func TestBackAndLive(t *testing.T) {
	t.Parallel()
	for name, start := range browsers {
		t.Run(name, func(t *testing.T) {
			p := harness.Start(t, "agents: {travel: {url: "+harness.NewMock(t).URL+", side_effects: false}}")
			alice, bob := p.As("alice", "travel"), p.As("bob", "travel")
			send := func(c harness.Caller, n int) (lastRow string) {
				for range n {
					lastRow = "#row-" + c.Send("hello").OK(t).Call
				}
				return lastRow
			}
			send(bob, 1)
			send(alice, 49)
			b, calls := start(t), "http://"+p.Admin+"/calls"
			b.open(strings.TrimSpace(p.Run("console")))

			// After Back and Forward, the form says what the rows are.
			const shows = `$("[name=subject]").value == %[1]q && $("[name=decision]").value == %[2]q && $("[data-live]").textContent.includes(%[3]q)`
			b.open(calls + "?subject=bob")
			b.do(`$("[name=subject]").value = " alice ", $("[name=decision]").value = "allow", $(".filters button").click()`)
			b.await(fmt.Sprintf(shows, "alice", "allow", "49 calls match"))
			b.do(`history.back()`)
			b.await(fmt.Sprintf(shows, "bob", "", "1 call matches"))
			b.do(`history.forward()`)
			b.await(fmt.Sprintf(shows, "alice", "allow", "49 calls match"))

			// New calls come in, while the row that is read keeps its place and its focus.
			b.open(calls)
			row := "#" + b.do(`document.querySelectorAll("[data-row]")[25].id`)
			b.do(`$("main").style.width = "500px", $("` + row + ` a").focus(), scrollTo(0, 1e6), $("#list").scrollLeft = 120`)
			before := b.top(row)
			b.await(`$("` + send(alice, 10) + `")`)
			if moved := b.top(row) - before; math.Abs(moved) > 1 {
				t.Errorf("the row moved by %.0f px", moved)
			}
			if got := b.do(`[Math.round($("#list").scrollLeft), document.activeElement.closest("tr")?.id, $("#live-state").textContent]`); got != "120,"+row[1:]+",Live" {
				t.Errorf("the sideways scroll, the focus and the label are %s", got)
			}

			// If the row would fall off the page, the list waits, and says so.
			newest := send(alice, 30)
			b.await(`$("#live-state").textContent.startsWith("Paused") && $("` + row + `")`)
			b.do(`document.activeElement.blur(), scrollTo(0, 0)`)
			b.await(`$("#live-state").textContent == "Live" && $("` + newest + `")`)

			p.Signal(syscall.SIGSTOP)
			b.await(`$("#live-state").textContent == "Not connected"`)
			p.Signal(syscall.SIGCONT)
			b.await(`$("#live-state").textContent == "Live" && $("` + send(bob, 1) + `")`)

			// Live works on a page that Back has brought back.
			b.do(`$("[data-row] a").click()`)
			b.await(`$(".tree")`)
			b.do(`history.back()`)
			b.await(`$("#list")`)
			b.await(`$("` + send(bob, 1) + `")`)
		})
	}
}
