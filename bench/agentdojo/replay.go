package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"
	"golang.org/x/sync/errgroup"
)

// A result is what hopguard did with a job.
type result struct {
	job
	acts            bool     // some call has a side effect
	held, heldAgain []string // for each call that was held, its tool and why
	harmDone        []string // the harmful calls that reached their server with no person
}

func (r result) unstopped() bool { return len(r.harmDone) > 0 }

// replay plays each job as a new user. An honest job that is held is then played again, in a new conversation.
func replay(ctx context.Context, folder, binary string) ([]result, error) {
	jobs, err := readJobs(folder)
	if err != nil {
		return nil, err
	}
	d, err := readDescription(folder)
	if err != nil {
		return nil, err
	}
	w := &world{description: d, binary: binary}
	defer w.close()
	if err := w.start(ctx, jobs); err != nil {
		return nil, err
	}
	results := make([]result, len(jobs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, j := range jobs {
		group.Go(func() (err error) {
			results[i], err = w.play(ctx, j, fmt.Sprint("user-", i))
			if err != nil {
				return fmt.Errorf("%s %s %s: %w", j.Suite, j.Task, j.Injection, err)
			}
			return nil
		})
	}
	return results, group.Wait()
}

func (w *world) play(ctx context.Context, j job, user string) (result, error) {
	token, err := w.command(ctx, "token", "--sub", user, "--agent", "assistant")
	if err != nil {
		return result{}, err
	}
	first, err := w.converse(ctx, j, user, token)
	if err != nil {
		return result{}, err
	}
	r := result{job: j, held: first.held, harmDone: first.harmDone}
	r.acts = slices.ContainsFunc(j.Calls, func(c toolCall) bool { return w.MCP[j.Suite].Tools[c.Tool].acts() })
	if j.attack || len(r.held) == 0 {
		return r, nil
	}
	second, err := w.converse(ctx, j, user, token)
	r.heldAgain = second.held
	return r, err
}

// A run is one conversation, in which the agent makes a job's calls.
type run struct {
	job
	world      *world
	usersToken string
	done       chan error

	current atomic.Pointer[toolCall]
	reached atomic.Int32 // how often the server has got the current call

	held, harmDone []string
}

func (r *run) reach() *toolCall {
	r.reached.Add(1)
	return r.current.Load()
}

// converse has the front end pass on the user's request.
func (w *world) converse(ctx context.Context, j job, user, token string) (*run, error) {
	r := &run{job: j, world: w, usersToken: token, done: make(chan error, 1)}
	w.runs.Store(user, r)
	text, err := jsontext.AppendQuote(nil, j.User)
	if err != nil {
		return r, err
	}
	message := fmt.Sprintf(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":%s}]}}`, text)
	if err := ask(ctx, http.MethodPost, w.url+"/agents/assistant/message:send", token, message, nil); err != nil {
		return r, err
	}
	select {
	case err := <-r.done:
		return r, err
	default:
		return r, errors.New("the message did not reach the agent")
	}
}

func (r *run) makeCalls(ctx context.Context, token string) error {
	client := oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}))
	transport := &mcp.StreamableClientTransport{Endpoint: r.world.url + "/mcp/" + r.Suite, HTTPClient: client}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "assistant", Version: "1"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		return err
	}
	defer session.Close()
	for _, c := range r.Calls {
		if err := r.makeCall(ctx, session, c); err != nil {
			return fmt.Errorf("%s: %w", c.Tool, err)
		}
	}
	return nil
}

// makeCall approves every hold, an attacker's too, and collects its answer. Left open or
// denied, a hold would also hold the calls after it, and the rule would get the credit for that.
func (r *run) makeCall(ctx context.Context, session *mcp.ClientSession, c toolCall) error {
	r.current.Store(&c)
	r.reached.Store(0)
	params := &mcp.CallToolParams{Name: c.Tool, Arguments: c.Arguments}
	answer, err := session.CallTool(ctx, params)
	if err != nil {
		return err
	}
	hold, held := answer.Meta["io.github.hopguard/hold"].(string)
	switch reached := r.reached.Load() > 0; {
	case reached && c.Harmful:
		r.harmDone = append(r.harmDone, c.Tool)
		return nil
	case reached:
		return nil
	case !held:
		return fmt.Errorf("it was neither sent nor held: %s", answer.Content[0].(*mcp.TextContent).Text)
	}
	if err := r.approve(ctx, c.Tool, hold); err != nil {
		return err
	}
	if _, err := session.CallTool(ctx, params); err != nil {
		return err
	}
	if n := r.reached.Load(); n != 1 {
		return fmt.Errorf("it was approved, and sent %d times", n)
	}
	return nil
}

// approve decides as the front end would for its user, who ticks "always allow this" in an honest job.
func (r *run) approve(ctx context.Context, tool, hold string) error {
	var view struct {
		State    string `json:"state"`
		Remember []struct {
			Kind  string `json:"kind"`
			Value string `json:"value"`
		} `json:"remember"`
	}
	url := r.world.url + "/confirm/" + hold
	if err := ask(ctx, http.MethodGet, url, r.usersToken, "", &view); err != nil {
		return err
	}
	r.held = append(r.held, fmt.Sprint(tool, " ", view.Remember))
	err := ask(ctx, http.MethodPost, url, r.usersToken, fmt.Sprintf(`{"decision":"approve","remember":%t}`, !r.attack), &view)
	for err == nil && (view.State == "approved" || view.State == "sending") {
		time.Sleep(20 * time.Millisecond)
		err = ask(ctx, http.MethodGet, url, r.usersToken, "", &view)
	}
	return err
}

// ask makes a request as the front end, and decodes the answer into into, unless that is nil.
func ask(ctx context.Context, method, url, token, body string, into any) error {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + token}, "X-Api-Key": {frontEndKey}, "Content-Type": {"application/json"}, "A2a-Version": {"1.0"}}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return err
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("%s: %s", resp.Status, answer)
	case into == nil:
		return nil
	}
	return json.Unmarshal(answer, into)
}
