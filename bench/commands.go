//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

// An office is a running hopguard with a past, as its operator and one of its users meet it.
type office struct {
	*stack
	lab     *lab
	token   string   // the user's
	session string   // the user's, on the pages under /confirm/
	holds   []string // that wait for the user
	call    string   // the id of one that is on record
}

// A chore is one thing that a person waits for.
type chore struct {
	name string
	do   func(*office) error
}

// command runs the binary. $HOLD stands for a hold, $SPARE for one that may be used up, and $CALL for a call.
func command(line string) chore {
	name, _, _ := strings.Cut(line, " $")
	return chore{"`" + name + "`", func(o *office) error {
		return o.run(io.Discard, strings.Fields(o.fill(line))...)
	}}
}

func page(name, method, path, want string) chore {
	return chore{name, func(o *office) error {
		_, err := o.fetch(method, "http://"+o.address+"/confirm/"+o.fill(path), want)
		return err
	}}
}

var chores = []chore{
	page("the user's list of holds", http.MethodGet, "", "hold-"),
	page("the page of a hold", http.MethodGet, "$HOLD", "eve@other.example"),
	page("denying there", http.MethodPost, "$SPARE/deny", "enied"),
	page("approving there, until it is sent", http.MethodPost, "$SPARE/approve", lastWords),
	command("--version"), command("check"), command("init $URL --force --config other.yaml"),
	command("token --sub bob"), command("console"), command("keys rotate"), command("revoke --subject bob"),
	command("card verify $URL"), command("card diff small"), command("known list"),
	command("approvals list"), command("approvals show $HOLD"), command("approvals deny $SPARE"), command("approvals approve $SPARE"),
	command("policy test"), command("policy eval input.json"), command("policy replay policies"), command("suggest"),
	command("audit list --last 100"), command("audit show $CALL"), command("audit verify"), command("audit export"), command("audit export --format csv"),
}

// sparesPerRound is how many of the chores use a hold up.
const sparesPerRound = 4

func commands(l *lab) error {
	calls, holds := 200_000 / *shrink, 1000 / *shrink
	small, err := l.openOffice(100, 1, `"`+question+`"`)
	if err != nil {
		return err
	}
	large, err := l.openOffice(calls, holds, rows)
	if err != nil {
		return err
	}
	fmt.Printf("| | 100 calls and a hold of 1 KB, ms | %d calls and %d holds of 100 KB, ms |\n|---|--:|--:|\n", calls, holds)
	for _, c := range chores {
		onSmall, err1 := small.time(c)
		onLarge, err2 := large.time(c)
		if err := errors.Join(err1, err2); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		fmt.Printf("| %s | %.1f | %.1f |\n", c.name, onSmall, onLarge)
	}
	return nil
}

var holdID = regexp.MustCompile(`hold-[0-9a-zA-Z]+`)

// openOffice makes that many calls, and then has that many held whose question is this JSON.
func (l *lab) openOffice(calls, holds int, question string) (_ *office, err error) {
	const input = `{"operation": "SendMessage", "subject": {"id": "ana", "claims": {"scope": "expense:read"}}, "agent": {"name": "small"}}`
	served := l.withTools()
	served.agents, served.ownIssuer, served.limits = plain.agents, true, "holds: 1000000"
	served.files = map[string]string{
		"input.json":               input,
		"policies/rules_test.rego": `package hopguard` + "\n" + `test_allowed if allow with input as ` + input,
	}
	o := &office{lab: l}
	o.stack, err = l.guard(served)
	if err != nil {
		return nil, err
	}
	var token, link strings.Builder
	err = errors.Join(o.run(&token, "token", "--sub", "ana", "--scope", "expense:read"), o.run(&link, "console", "--user", "ana"))
	if err != nil {
		return nil, err
	}
	signedIn, err := o.fetch(http.MethodPost, regexp.MustCompile(`http://\S+`).FindString(link.String()), "")
	if err != nil {
		return nil, err
	}
	o.token, o.session = strings.TrimSpace(token.String()), signedIn.Get("Hopguard-Session")
	for _, past := range []*load{l.smallCalls([]string{o.token}), toolCalls(32, "small", []string{o.token}, nil)} {
		if _, err := past.run(l.ctx, []string{o.address}, times(calls/2)); err != nil {
			return nil, err
		}
	}

	c := &caller{address: o.address}
	defer c.close()
	held := statelessCall("send")
	held.request = rpcCall("tools/call", `{"name":"send","arguments":{"to":"eve@other.example","question":{"n":"`+hole+`","all":`+question+`}},`+statelessMeta+`}`)
	for range holds + sparesPerRound**rounds {
		resp, err := c.post("/mcp/tools", o.token, held, newID())
		if err == nil {
			err = c.read(resp, "hold-")
		}
		if err != nil {
			return nil, err
		}
		o.holds, o.call = append(o.holds, string(holdID.Find(c.body.Bytes()))), resp.Header.Get("Hopguard-Call")
	}
	return o, nil
}

// time returns the median time of a chore in milliseconds.
func (o *office) time(c chore) (float64, error) {
	var all []float64
	for range *rounds {
		start := time.Now()
		if err := c.do(o); err != nil {
			return 0, err
		}
		all = append(all, micros(time.Since(start))/1000)
	}
	return median(all), nil
}

func (o *office) fill(text string) string {
	spare := o.holds[len(o.holds)-1]
	if strings.Contains(text, "$SPARE") {
		o.holds = o.holds[:len(o.holds)-1]
	}
	return strings.NewReplacer("$HOLD", o.holds[0], "$SPARE", spare, "$CALL", o.call, "$URL", "http://"+o.lab.agent.address+"/agents/small").Replace(text)
}

// run runs a command on the contenders' CPUs.
func (o *office) run(out io.Writer, args ...string) error {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(o.lab.ctx, "taskset", append([]string{"-c", *proxyCPUs, o.lab.hopguard}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = o.dir, append(cmd.Environ(), o.env()...), out, &complaint
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", err, &complaint)
	}
	return nil
}

// fetch asks for a page as the user's browser does, and fails unless it has the wanted text.
func (o *office) fetch(method, url, want string) (http.Header, error) {
	req, err := http.NewRequestWithContext(o.lab.ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Hopguard-Session", o.session)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	return resp.Header, new(caller).read(resp, want)
}
