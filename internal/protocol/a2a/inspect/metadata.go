package inspect

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
)

// Google's ADK obeys metadata in a reply. With it a remote agent could call the
// caller's tools, write to its session, or hand control to another agent.
const (
	adkType        = "adk_type"
	adkLongRunning = "adk_is_long_running"
	adkThought     = "adk_thought"
	adkPartial     = "adk_partial"
	// With this key in a reply, Python's ADK starts to obey adk_actions.
	adkExtension = "https://google.github.io/adk-docs/a2a/a2a-extension/"
)

// descriptive are ADK's keys that only say what the content is, or where it came from.
var descriptive = []string{
	adkThought, adkPartial, "adk_thought_signature", "adk_is_error_message",
	"adk_app_name", "adk_user_id", "adk_session_id", "adk_invocation_id", "adk_event_id", "adk_author", "adk_branch",
	"adk_citation_metadata", "adk_grounding_metadata", "adk_usage_metadata", "adk_video_metadata",
}

// dropKey reports whether a member of an agent's metadata must go, and notes a finding if it is a sign of trouble.
func (in *Inspector) dropKey(key string, value jsontext.Value) bool {
	switch lowered := strings.ToLower(key); {
	case key == sanitize.LabelKey, key == sanitize.SealKey, key == wire.UntranslatedKey:
		return true // an agent that relays a reply leaves these in, and cleanFields has judged the label
	case strings.HasPrefix(lowered, "urn:hopguard:"): // an agent must not speak in hopguard's name
		in.latest |= sanitize.ForgedLabel
		return true
	case key != adkExtension && !strings.HasPrefix(lowered, "adk_"),
		slices.Contains(descriptive, key),
		slices.Contains(in.opts.KeepMetadata, key),
		in.at.confirmation && (key == adkType || key == adkLongRunning):
		return false
	}
	if !in.at.narration && wouldDrive(key, value) {
		in.latest |= sanitize.FrameworkMetadata
	}
	return true
}

// wouldDrive reports whether a dropped member would have made the caller do
// something. Honest ADK agents put most of these keys on every event.
func wouldDrive(key string, value jsontext.Value) bool {
	switch key {
	case adkExtension, adkType, "adk_custom_metadata", "adk_error_code", "adk_error_message":
		return false // for adkType, see Inspector.openCalls
	case "adk_actions":
		return hasAction(value)
	}
	return isSet(value)
}

func isSet(value jsontext.Value) bool {
	switch string(value) {
	case "", "null", "false", `""`, "{}", "[]":
		return false
	}
	return true
}

// ownActions are the members of adk_actions that concern only the agent's own run.
var ownActions = []string{"skipsummarization", "requestedtoolconfirmations", "requestedauthconfigs", "endofagent", "agentstate"}

func hasAction(actions jsontext.Value) bool {
	if unquoted, err := jsontext.AppendUnquote(nil, actions); err == nil { // ADK also reads JSON inside a string
		actions = unquoted
	}
	var members map[string]jsontext.Value
	if json.Unmarshal(actions, &members) != nil {
		return isSet(actions)
	}
	for name, value := range members {
		if isSet(value) && !slices.Contains(ownActions, strings.ToLower(strings.ReplaceAll(name, "_", ""))) {
			return true
		}
	}
	return false
}

// isConfirmation reports whether a part is ADK's request that a person confirm a
// tool call. That is the one function call that a remote agent may hand its caller.
func isConfirmation(p wire.Part) bool {
	if string(p.Metadata(adkType)) != `"function_call"` || p.Kind() != wire.PartData {
		return false
	}
	// With any other member, such as "Name", some parser could find another function's name.
	var call struct {
		Name string         `json:"name"`
		ID   jsontext.Value `json:"id"`
		Args jsontext.Value `json:"args"`
	}
	return json.Unmarshal(p.Data(), &call, json.RejectUnknownMembers(true)) == nil && call.Name == "adk_request_confirmation"
}

// openCalls returns 1 for a function call that is about to lose its type, -1 for
// such a response, and otherwise 0. An honest agent reports its own tool calls
// together with their responses. One that stands alone in the agent's last word
// was meant for the caller to act on.
func (in *Inspector) openCalls(p wire.Part) int {
	if in.at.confirmation || in.at.narration || !in.at.conclusion || slices.Contains(in.opts.KeepMetadata, adkType) {
		return 0
	}
	switch string(p.Metadata(adkType)) {
	case `"function_call"`:
		return 1
	case `"function_response"`:
		return -1
	}
	return 0
}

// A hiding is the metadata by which ADK keeps a text from its model or its user.
// Each field is the JSON of that key, or "" if it is not set.
type hiding struct{ thought, partial string }

func hidingOf[S scope](s S) hiding {
	get := func(key string) string {
		if value := s.Metadata(key); isSet(value) {
			return string(value)
		}
		return ""
	}
	return hiding{get(adkThought), get(adkPartial)}
}

// applyTo marks something that hopguard made as hidden in the same way.
func (h hiding) applyTo(set func(key string, value jsontext.Value)) {
	if h.thought != "" {
		set(adkThought, jsontext.Value(h.thought))
	}
	if h.partial != "" {
		set(adkPartial, jsontext.Value(h.partial))
	}
}
