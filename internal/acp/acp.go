// Package acp describes the checkout tools of the Agentic Commerce Protocol, as
// its MCP binding of 2026-04-17 has them. It keeps no state.
package acp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Profile is the value of a server's `profile`.
const Profile = "acp"

// A Step says what a tool does with a checkout. The zero Step is of a tool that has none.
type Step struct {
	Makes   bool // its result is a new checkout, which is its caller's
	Names   bool // its argument `id` must be one of its caller's
	Shows   bool // its result is the checkout as it now stands
	Changes bool // what the checkout costs may change
	Spends  bool // it pays, which is the only side effect that a person is asked about
}

// Get is the tool that reads a checkout.
const Get = "get_checkout_session"

// Tools is all that hopguard knows of the protocol's tools.
var Tools = map[string]Step{
	"create_checkout_session":   {Makes: true},
	Get:                         {Names: true, Shows: true},
	"update_checkout_session":   {Names: true, Shows: true, Changes: true},
	"complete_checkout_session": {Names: true, Spends: true},
	"cancel_checkout_session":   {Names: true},
}

// NotServed takes card numbers, and is no part of the MCP binding.
const NotServed = "delegate_payment"

// Arguments are what hopguard reads of a call to one of the Tools.
type Arguments struct {
	Meta struct {
		Version        string `json:"api_version,omitzero"`
		IdempotencyKey string `json:"idempotency_key,omitzero"`
	} `json:"meta"`
	ID      string                    `json:"id"`
	Payload map[string]jsontext.Value `json:"payload,omitzero"`
}

// ReadArguments refuses a payload in a string, which some servers would parse and hopguard would not look into.
// It reads names as laxly as any server does, and so refuses an `ID` beside the `id` that it checks.
func ReadArguments(raw jsontext.Value) (a Arguments, err error) {
	err = json.Unmarshal(raw, &a, json.MatchCaseInsensitiveNames(true))
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		return a, fmt.Errorf("the argument %.60q has the wrong type: id is a string, and meta and payload are objects", strings.TrimPrefix(string(wrong.JSONPointer), "/"))
	}
	if err != nil {
		return a, errors.New("an argument is given twice, in two spellings")
	}
	return a, nil
}

// SetsDelivery reports whether the call may change where the order goes.
func (a Arguments) SetsDelivery() bool {
	for name := range a.Payload {
		if strings.HasPrefix(fold(name), "fulfillment") {
			return true
		}
	}
	return false
}

// ForGet returns the arguments that fetch the same checkout. A key or a signature is good for its own request only.
func (a Arguments) ForGet() jsontext.Value {
	a.Meta.IdempotencyKey, a.Payload = "", nil
	raw, _ := json.Marshal(a) // its strings came from valid JSON
	return raw
}

var separators = strings.NewReplacer("_", "", "-", "")

// fold returns a name as the laxest server reads it.
func fold(name string) string { return strings.ToLower(strings.ToUpper(separators.Replace(name))) }
