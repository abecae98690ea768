//go:build linux

package main

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

type scenario struct {
	name, about string
	play        func(*lab) error
}

var scenarios = []scenario{
	{"call", "about 1 KB, from 100 users on 32 connections", call},
	{"tool", "a tool call of about 1 KB, and one whose result has 1 MB", tools},
	{"tainted", "a tool call of about 1 KB, by users who have read 1,000 tools' output", tainted},
	{"methods", "MCP's methods, small and large, from 8 users in sessions", methods},
	{"features", "a tool call of about 1 KB with TLS, capture or a draft policy, observed, and held", features},
	{"commands", "the time that a person waits for each command, and for the pages on which users confirm", commands},
	{"stream", "streams of 100 events", streams},
	{"file", "a reply that holds a file", func(l *lab) error { return large(l, "file", 3) }},
	{"text", "a reply that holds text", func(l *lab) error { return large(l, "text", 5) }},
	{"bindings", "about 1 KB, on each binding", bindings},
	{"translate", "about 1 KB, to an agent that has only another binding or version", translate},
	{"push", "a notification, from the agent to the caller's webhook", push},
	{"scale", "about 1 KB, with many agents, users or stored tasks", scale},
	{"startup", "the time until /readyz answers, with 100 agents", startup},
	{"lone", "one caller alone", lone},
	{"postgres", "about 1 KB, on PostgreSQL, whose CPU is included", postgres},
	{"open", "the memory of 10,000 open streams", open},
	{"soak", "memory and goroutines under a long, mixed load", soak},
}

// Every reply of the agent ends its text, or its stream, with one of these.
const (
	lastWords = "on the last day."
	completed = "TASK_STATE_COMPLETED"
)

func (l *lab) smallCalls(tokens []string) *load {
	return sends(32, jsonRPC, tokens, lastWords, "small")
}

var plain = setup{agents: []string{"small"}}

// A chain is small, called by working. small may call onward, so each call has a token minted for it alone.
// The load stays within 100 chains, so their budget has to be lifted.
var chained = setup{
	agents: []string{"working, may_call: [small]", "small, may_call: [small-2]", "small-2"},
	limits: "messages_per_chain: 1000000000",
}

func call(l *lab) error {
	bare, err1 := l.bare()
	baseline, err2 := l.baseline()
	first, err3 := l.guard(plain)
	reading, err4 := l.guard(setup{agents: plain.agents, rules: `deny contains "a password" if contains(lower(input.message.text), "password")`})
	delegated, err5 := l.guard(chained)
	ending, err6 := l.guard(setup{agents: []string{chained.agents[0], "small"}, limits: chained.limits})
	if err := errors.Join(err1, err2, err3, err4, err5, err6); err != nil {
		return err
	}
	hops, err1 := l.hopTokens(delegated)
	lastHops, err2 := l.hopTokens(ending)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	const reference = "nginx + OPA"
	return l.compare(&table{settles: true, arms: []*arm{
		{name: "direct", stack: l.direct(), load: l.smallCalls(l.users)},
		{name: "bare Go proxy", stack: bare, load: l.smallCalls(l.users), against: reference},
		{name: reference, stack: baseline, load: l.smallCalls(l.users)},
		{name: "hopguard", stack: first, load: l.smallCalls(l.users), against: reference, limit: 0.5},
		{name: "hopguard, policy reads the text", stack: reading, load: l.smallCalls(l.users), against: reference, limit: 0.8},
		{name: "hopguard, last hop", stack: ending, load: l.smallCalls(lastHops), against: reference, limit: 0.8},
		{name: "hopguard, middle hop", stack: delegated, load: l.smallCalls(hops), against: reference, limit: 0.9},
	}})
}

// startTasks has each user start a task at `working`, and returns what that agent was given.
func (l *lab) startTasks(s *stack, users []string, request func(i int) dialect) ([]given, error) {
	c := &caller{address: s.address}
	defer c.close()
	var all []given
	for i, user := range users {
		resp, err := c.post("/agents/working", user, request(i), newID())
		if err == nil {
			err = c.read(resp, "Started.")
		}
		if err != nil {
			return nil, err
		}
		all = append(all, l.agent.lastGiven())
	}
	return all, nil
}

// hopTokens starts a chain for each user, and returns the first agent's tokens.
func (l *lab) hopTokens(s *stack) (tokens []string, err error) {
	all, err := l.startTasks(s, l.users, func(int) dialect { return jsonRPC })
	for _, g := range all {
		tokens = append(tokens, g.token)
	}
	return tokens, err
}

// A model's tokens come paced, and each is read and written by itself. In a
// burst, a proxy that parses nothing copies many events at once.
func streams(l *lab) error {
	bare, err1 := l.bare()
	guard, err2 := l.guard(setup{agents: []string{"paced", "burst"}})
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	var arms []*arm
	for _, name := range []string{"paced", "burst"} {
		reference := "bare Go proxy, " + name
		arms = append(arms,
			&arm{name: reference, stack: bare, load: sends(64, streamed, l.users, completed, name)},
			&arm{name: "hopguard, " + name, stack: guard, load: sends(64, streamed, l.users, completed, name), against: reference, limit: 3})
	}
	return l.compare(&table{unit: "event", per: eventsPerStream, arms: arms})
}

// Each size has its own processes, so that its memory is its own.
func large(l *lab, kind string, limit float64) error {
	var arms []*arm
	for _, mb := range []int{1, 10} {
		name, size := fmt.Sprint(kind, mb), fmt.Sprintf(", %d MB", mb)
		bare, err1 := l.bare()
		guard, err2 := l.guard(setup{agents: []string{name}})
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		replies := func() *load { return sends(4, jsonRPC, l.users, completed, name) }
		arms = append(arms,
			&arm{name: "direct" + size, stack: l.direct(), load: replies()},
			&arm{name: "bare Go proxy" + size, stack: bare, load: replies()},
			&arm{name: "hopguard" + size, stack: guard, load: replies(), against: "bare Go proxy" + size, limit: limit})
	}
	arms[5].against, arms[5].limit = arms[2].name, 0 // ten times as much is linear
	return l.compare(&table{arms: arms})
}

func bindings(l *lab) error {
	guard, err := l.guard(setup{agents: []string{"small", "small-2"}})
	if err != nil {
		return err
	}
	var arms []*arm
	for _, d := range dialects {
		arms = append(arms, &arm{name: d.name, stack: guard, load: sends(32, d, l.users, lastWords, "small"), against: jsonRPC.name, limit: 2})
	}
	arms[0].against = ""
	return l.compare(&table{settles: true, arms: arms})
}

// Each caller is an agent with one task, and waits until its notification has been delivered.
func push(l *lab) error {
	guard, err := l.guard(setup{agents: []string{"working", "small"}, top: "push: {allow: [127.0.0.1/32]}"})
	if err != nil {
		return err
	}
	hook := func(i int) string { return fmt.Sprint("/agents/hook/", i) }
	tasks, err := l.startTasks(guard, l.users[:32], func(i int) dialect {
		config := `"taskPushNotificationConfig":{"url":"http://` + l.agent.address + hook(i) + `"},`
		return dialect{version: "1.0", request: rpcCall("SendMessage", strings.Replace(sendV1, accepts, config+accepts, 1))}
	})
	if err != nil {
		return err
	}
	update := dialect{version: "1.0", request: parse(statusUpdate("WORKING"))}
	notifications := &load{callers: len(tasks), call: func(c *caller, _ int) error {
		task := tasks[c.index]
		resp, err := c.post(strings.TrimPrefix(task.pushURL, "http://"+guard.address), "none", update, task.id)
		if err == nil {
			err = c.read(resp, "")
		}
		if err != nil {
			return err
		}
		select {
		case <-l.agent.webhook(hook(c.index)):
			return nil
		case <-time.After(time.Minute):
			return errors.New("a notification was not delivered")
		}
	}}
	return l.compare(&table{arms: []*arm{
		{name: "a call of 1 KB", stack: guard, load: l.smallCalls(l.users)},
		{name: "a notification", stack: guard, load: notifications, against: "a call of 1 KB"},
	}})
}

func manyAgents(n int) (names []string) {
	for i := range max(n, 1) {
		names = append(names, fmt.Sprint("small-", i))
	}
	return names
}

// Each token is shown once beforehand, which leaves signature checks aside.
// Every store grows by the calls of the rounds, the empty one too.
func scale(l *lab) error {
	agents, users, tasks := manyAgents(1000 / *shrink), max(100, 100_000 / *shrink), max(1, 1_000_000 / *shrink)
	tokens, err := l.issuer.tokens(users, l.issuer.ec)
	empty, err1 := l.guard(plain)
	wide, err2 := l.guard(setup{agents: agents})
	crowded, err3 := l.guard(plain)
	full, err4 := l.guard(plain)
	mixed, err5 := l.guard(setup{agents: agents})
	if err := errors.Join(err, err1, err2, err3, err4, err5); err != nil {
		return err
	}
	few := &load{callers: 32, call: func(c *caller, n int) error {
		return sends(1, jsonRPC, tokens[:100], lastWords, agents[n%len(agents)]).call(c, n)
	}}
	const reference = "an empty store"
	arms := []*arm{
		{name: reference, stack: empty, load: l.smallCalls(tokens[:100])},
		{name: fmt.Sprint(len(agents), " agents, ", len(agents)/100, " for each user"), stack: wide, load: few, against: reference, limit: 1.3},
		// Each user is then tainted by every agent, so that each call has another set of sources.
		{name: fmt.Sprint(len(agents), " agents, all for each user"), stack: mixed, load: sends(32, jsonRPC, tokens[:100], lastWords, agents...), against: reference, limit: 1.3},
		{name: fmt.Sprint(users, " users"), stack: crowded, load: l.smallCalls(tokens), against: reference, limit: 1.3},
		{name: fmt.Sprint(tasks, " tasks"), stack: full, load: l.smallCalls(tokens[:100]), against: reference, limit: 1.3},
	}
	for i, calls := range []int{100, len(agents), 100 * len(agents), users, tasks} {
		if _, err := arms[i].run(l, times(calls)); err != nil {
			return err
		}
	}
	if err := l.sleep(*settle); err != nil {
		return err
	}
	return l.compare(&table{settles: true, arms: arms})
}

func startup(l *lab) error {
	var seconds []float64
	for range *rounds {
		start := time.Now()
		if _, err := l.guard(setup{agents: manyAgents(100)}); err != nil {
			return err
		}
		seconds = append(seconds, time.Since(start).Seconds())
		l.stopAll()
	}
	fmt.Printf("Ready in %.3f s, from an empty folder. Target %s.\n", median(seconds), verdict(median(seconds), 1))
	return nil
}

func lone(l *lab) error {
	bare, err1 := l.bare()
	guard, err2 := l.guard(plain)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	alone := func() *load { return sends(1, jsonRPC, l.users, lastWords, "small") }
	t := &table{arms: []*arm{
		{name: "direct", stack: l.direct(), load: alone()},
		{name: "bare Go proxy", stack: bare, load: alone()},
		{name: "hopguard", stack: guard, load: alone()},
	}}
	if err := l.compare(t); err != nil {
		return err
	}
	direct, guarded := t.named("direct"), t.named("hopguard")
	fmt.Printf("hopguard adds %.2f ms at p50 and %.2f ms at p99, with two syncs to disk.\n", (guarded.p50-direct.p50)/1000, (guarded.p99-direct.p99)/1000)
	return nil
}
