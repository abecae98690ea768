package commerce

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/mandate"
)

// argumentsOf returns a tool call's arguments. A message has none.
func argumentsOf(body call.Body) (arguments map[string]jsontext.Value) {
	_ = json.Unmarshal(body.Content().Arguments, &arguments) // the adapter has parsed them
	return arguments
}

// textOf returns a string's text, and any other value as it is written.
func textOf(value jsontext.Value) string {
	var text string
	if value.Kind() != '"' || json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

// isBlank reports whether an argument says nothing, as when a framework fills in one that the model left out.
func isBlank(value jsontext.Value) bool { return value.Kind() == 'n' || string(value) == `""` }

// matchArguments refuses a tool call that pays something else than its mandate. The
// mandate would be charged, and policy told, one amount while the tool paid another.
// It reports whether the call says nothing besides.
func matchArguments(body call.Body, terms *config.ToolMandate, m mandate.Mandate) (complete bool, err error) {
	arguments := argumentsOf(body)
	for _, want := range []struct {
		argument string
		equals   func(text string) bool
	}{
		{terms.Amount, func(text string) bool {
			minor, err := mandate.Minor(text, m.Currency)
			return err == nil && minor == m.Amount
		}},
		// Python writes a whole number that has been through a float with ".0".
		{terms.MinorAmount, func(text string) bool { return strings.TrimSuffix(text, ".0") == strconv.FormatInt(m.Amount, 10) }},
		{terms.Currency, func(text string) bool { return text == m.Currency || text == strings.ToLower(m.Currency) }},
		{terms.Payee, func(text string) bool { return text == m.Payee }},
	} {
		if want.argument == "" {
			continue
		}
		matches := arguments[want.argument] != nil
		for name, value := range arguments { // many servers take "Amount" for "amount"
			matches = matches && (!strings.EqualFold(name, want.argument) || want.equals(textOf(value)))
		}
		if !matches {
			return false, fmt.Errorf("the argument %q is not what the mandate is for", want.argument)
		}
		delete(arguments, want.argument)
	}
	if arguments[terms.In] == nil || isBlank(arguments[terms.In]) { // it stands where the tool does not look for it
		return false, fmt.Errorf("it must be given as the argument %q", terms.In)
	}
	delete(arguments, terms.In)
	for _, value := range arguments {
		if !isBlank(value) {
			return false, nil
		}
	}
	return string(body.Rest()) == "{}", nil
}
