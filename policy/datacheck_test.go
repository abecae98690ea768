package policy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAmountLimitsNeverLoadsWithoutItsLimits(t *testing.T) {
	const example = "../examples/policies/amount-limits/"
	rules, data := string(must(os.ReadFile(example+"limits.rego"))), string(must(os.ReadFile(example+"data.yaml")))
	limit := func(text string) string { return strings.Replace(data, "10000", text, 1) }
	for name, c := range map[string]struct {
		files []string
		want  string
	}{
		"in a subfolder":   {[]string{"amount-limits/limits.rego", rules, "amount-limits/data.yaml", data}, `there is no data.limits, only ["amount-limits"]`},
		"no data":          {[]string{"limits.rego", rules}, "there is no data.limits"},
		"misnamed file":    {[]string{"limits.rego", rules, "data.yaml.txt", data}, "there is no data.limits"},
		"misspelt key":     {[]string{"limits.rego", rules, "data.yaml", strings.Replace(data, "deny_over", "deny_above", 1)}, `there is no data.limits.deny_over, only ["deny_above", "hold_over"]`},
		"lost indentation": {[]string{"limits.rego", rules, "data.yaml", strings.ReplaceAll(data, "  ", "")}, "data.limits is null"},
		"comma":            {[]string{"limits.rego", rules, "data.yaml", limit("10,000")}, `data.limits.deny_over is ordered against a number, but is "10,000"`},
		"quotes":           {[]string{"limits.rego", rules, "data.yaml", limit(`"10000"`)}, `but is "10000"`},
		"no value":         {[]string{"limits.rego", rules, "data.yaml", limit("")}, "but is null"},
		"list":             {[]string{"limits.rego", rules, "data.yaml", limit("[10000]")}, "but is [10000]"},
	} {
		dir := folder(t, c.files...)
		_, err := Load(Options{Path: dir})
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), filepath.Join(dir, c.files[0])+":17: ") {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}
}

const tracedData = `
limit: 10
text: "10,000"
cutoff: "2027-01-01"
settings: {max: 10, currency: EUR, bad: 10k}
by_agent: {travel: {max: 5, note: x}, payments: {max: "5"}}
by_role: {admin: unlimited, staff: 5}
tiers: [{over: 1}, {over: 2}]
none: []
`

func loadTraced(t *testing.T, rules string) error {
	_, err := Load(Options{Path: folder(t, "data.yaml", tracedData, "p.rego", "package hopguard\n"+rules+"\namount := input.message.data[0].amount")})
	return err
}

func TestDataIsFollowedToWhereItIsUsed(t *testing.T) {
	for rules, want := range map[string]string{
		`deny contains "x" if input.caller in data.blocked`:                                                   "there is no data.blocked",
		`allow if not data.settings.closed`:                                                                   "there is no data.settings.closed",
		"import data.settings as s\ndeny contains \"x\" if amount > s.mx":                                     "there is no data.settings.mx",
		"deny contains \"x\" if amount > s.mx\ns := data.settings":                                            "there is no data.settings.mx",
		`deny contains "x" if { s := data.settings; amount > s.mx }`:                                          "there is no data.settings.mx",
		`deny contains "x" if amount > data.by_agent[input.agent.name].mx`:                                    ".mx, only",
		`deny contains "x" if { some tier in data.tiers; amount > tier.above }`:                               "there is no data.tiers[0].above",
		`deny contains "x" if amount > data.tiers[2].over`:                                                    "there is no data.tiers[2]",
		`deny contains "x" if every tier in data.tiers { amount > tier.above }`:                               "there is no data.tiers[0].above",
		"deny contains \"x\" if amount > get(\"mx\")\nget(k) := data.settings[k]":                             "there is no data.settings.mx",
		`deny contains "x" if data.hopguard.blocked`:                                                          "there is no data.hopguard",
		`deny contains $"over {data.lmit}" if amount > 1`:                                                     "there is no data.lmit",
		`deny contains "x" if count([1 | data.lmit]) > 0`:                                                     "there is no data.lmit",
		"import rego.v2\nallow if not input.caller in data.blocked":                                           "there is no data.blocked",
		`deny contains "x" if amount > data.text`:                                                             "data.text is ordered",
		`deny contains "x" if data.text <= amount`:                                                            "data.text is ordered",
		`deny contains "x" if input.subject.claims.level < data.settings.bad`:                                 "data.settings.bad is ordered",
		`deny contains "x" if count(input.chain) > data.cutoff`:                                               "data.cutoff is ordered",
		`deny contains "x" if data.limit > data.text`:                                                         "data.text is ordered",
		`deny contains "x" if amount > data.settings`:                                                         "data.settings is ordered",
		`deny contains "x" if amount > data.by_agent[input.agent.name].max`:                                   "data.by_agent.payments.max is ordered",
		`deny contains "x" if amount > object.get(data.settings, "bad", 0)`:                                   "data.settings.bad is ordered",
		`deny contains "x" if amount > object.get(data.by_agent, [input.caller, "max"], 0)`:                   "data.by_agent.payments.max is ordered",
		`deny contains "x" if amount > max({0} | {data.by_role[r] | some r in input.subject.claims.roles})`:   "data.by_role.admin is ordered",
		`deny contains "x" if { is_number(data.text); amount > data.text }`:                                   "data.text is ordered",
		`deny contains "x" if { over := amount > data.text; over }`:                                           "data.text is ordered",
		"deny contains \"x\" if over(data.text)\nover(limit) if amount > limit":                               "data.text is ordered",
		"deny contains \"x\" if amount > l\nl := 1 if input.caller == \"a\" else := data.text":                "data.text is ordered",
		"deny contains \"x\" if amount > l[input.caller]\nl[k] := v.max if some k, v in data.by_agent":        "data.by_agent.payments.max is ordered",
		"deny contains \"x\" if { some l in all; amount > l }\nall contains v.max if some v in data.by_agent": "data.by_agent.payments.max is ordered",
		`deny contains "x" if count(input.chain) > "2"`:                                                       `"2" is ordered against a number`,
	} {
		if err := loadTraced(t, rules); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "p.rego:") {
			t.Errorf("%s\ngot  %v\nwant %s", rules, err, want)
		}
	}
}

func TestSoundUsesOfDataLoad(t *testing.T) {
	for _, rules := range []string{
		`deny contains "x" if amount > data.limit`,
		`deny contains "x" if amount > data.tiers[1].over`,
		`deny contains "x" if data.by_agent[input.caller].note == "x"`,
		`deny contains "x" if data.settings[input.caller]`,
		`deny contains "x" if { some entry in data.none; amount > entry.max }`,
		`deny contains "x" if amount > object.get(data.settings, "absent", 0)`,
		`deny contains "x" if amount > object.get(data.by_agent, ["travel", "max"], 0)`,
		`deny contains "x" if amount > to_number(data.by_agent[input.caller].max)`,
		"deny contains \"x\" if amount > get(\"max\")\nget(k) := data.settings[k]",
		`deny contains "x" if input.subject.claims.hired > data.cutoff`,
		`deny contains "x" if input.subject.id > data.settings.currency`,
		`deny contains "x" if lower(amount) > data.settings.currency`,
		`deny contains "x" if { is_string(amount); amount > data.settings.currency }`,
		`deny contains "x" if { limit := data.by_role[input.caller]; limit != "unlimited"; amount > limit }`,
		`deny contains "x" if { is_number(data.by_role[input.caller]); amount > data.by_role[input.caller] }`,
		"deny contains \"x\" if { over(1, data.limit); over(input.caller, data.text) }\nover(a, b) if a > b",
		"deny contains \"x\" if over with data.given as 5\nover if amount > data.given",
		"deny contains \"x\" if amount > l.max\nl := {\"max\": data.limit, \"name\": data.text}",
		"allow := true\ntest_it if data.fixture",
	} {
		if err := loadTraced(t, rules); err != nil {
			t.Errorf("%s\n%v", rules, err)
		}
	}
}
