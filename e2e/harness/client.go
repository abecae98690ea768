package harness

import (
	"context"
	"iter"
	"testing"

	"github.com/go-json-experiment/json"
)

// A Binding is a way to carry A2A.
type Binding string

// The bindings, as cards spell them.
const (
	JSONRPC Binding = "JSONRPC"
	REST    Binding = "HTTP+JSON"
	GRPC    Binding = "GRPC"
)

// A Client is an SDK's own client. For each call it finds the card from URL, and
// the endpoint from the card. A Compat client speaks 0.3 through its SDK's layer:
// Go1Compat always, and JS1Compat when the card offers nothing newer.
// Events are what the SDK parsed, and errors are the SDK's own.
type Client struct {
	SDK     SDK
	Binding Binding
	URL     string
	Token   string // sent as a bearer token, unless empty

	call func(ctx context.Context, op string, m Msg, yield func(Event, error) bool)
}

// A Msg is a message with one text part.
type Msg struct {
	Text                  string
	TaskID, ContextID     string
	NoWait                bool   // ask the agent to answer at once
	Webhook, WebhookToken string // an inline push configuration
}

// Dial returns a client of the agent at url.
func Dial(t testing.TB, sdk SDK, binding Binding, url, token string) *Client {
	t.Helper()
	c := &Client{SDK: sdk, Binding: binding, URL: url, Token: token}
	switch sdk {
	case Go1, Go1Compat:
		c.call = c.goCall
	case Go03:
		c.call = c.go03Call
	default:
		c.call = c.jsCaller(node(t))
	}
	return c
}

// Send sends a message.
func (c *Client) Send(m Msg) (Event, error) { return first(c.do("send", m)) }

// Get fetches a task.
func (c *Client) Get(taskID string) (Event, error) { return first(c.do("get", Msg{TaskID: taskID})) }

// Cancel cancels a task.
func (c *Client) Cancel(taskID string) (Event, error) {
	return first(c.do("cancel", Msg{TaskID: taskID}))
}

// Stream sends a message, and yields each event as it comes.
func (c *Client) Stream(m Msg) iter.Seq2[Event, error] { return c.do("stream", m) }

// Subscribe yields a task's events as they come.
func (c *Client) Subscribe(taskID string) iter.Seq2[Event, error] {
	return c.do("subscribe", Msg{TaskID: taskID})
}

// Collect reads a stream up to its end or its first error.
func Collect(stream iter.Seq2[Event, error]) ([]Event, error) {
	var events []Event
	for e, err := range stream {
		if err != nil {
			return events, err
		}
		events = append(events, e)
	}
	return events, nil
}

func (c *Client) do(op string, m Msg) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		c.call(ctx, op, m, yield)
	}
}

func first(stream iter.Seq2[Event, error]) (Event, error) {
	events, err := Collect(stream)
	return append(events, Event{})[0], err
}

// marshalled turns what a Go SDK returned into an Event.
func marshalled(event any, err error) (Event, error) {
	if err != nil {
		return Event{}, err
	}
	body, err := json.Marshal(event)
	return JSON(body).Event(), err
}
