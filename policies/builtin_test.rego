package hopguard_test

import data.hopguard

config := {"depth": 3, "with_tools": ["tools/list"], "agents": {
	"travel": {"may_call": ["payments"], "trusts": []},
	"router": {"may_call": ["*"], "trusts": []},
	"payments": {"may_call": [], "trusts": ["ledger"]},
	"clerk": {"may_call": ["mail/send"], "trusts": []},
	"mail": {"may_call": [], "trusts": ["crm"]},
	"mail/send": {"may_call": [], "trusts": ["files/list"]},
}}

base := {
	"effect": "work",
	"agent": {"name": "payments", "side_effects": true},
	"tool": {"name": ""},
	"subject": {"issuer": "https://id.example.com"},
	"caller": "travel",
	"chain": ["travel"],
	"taint": {"sources": [], "derived": []},
}

# How many [delegation, deny, confirm] messages a changed call gets.
outcome(change) := counts if {
	call := object.union(base, change)
	result := hopguard with input as call with data.config as config
	counts := [count(result.delegation), count(result.deny), count(result.confirm)]
}

test_a_listed_edge_passes if outcome({}) == [0, 0, 0]

test_a_user_needs_no_edge if outcome({"caller": "", "chain": []}) == [0, 0, 0]

test_an_unlisted_edge_is_refused if outcome({"agent": {"name": "hotels"}}) == [1, 0, 0]

test_an_unknown_caller_has_no_edges if outcome({"caller": "stranger"}) == [1, 0, 0]

test_a_star_allows_any_edge if outcome({"caller": "router"}) == [0, 0, 0]

test_the_deepest_chain_passes if outcome({"chain": ["a", "travel"]}) == [0, 0, 0]

test_one_deeper_is_refused if outcome({"chain": ["a", "b", "travel"]}) == [1, 0, 0]

test_a_cycle_is_refused if outcome({"chain": ["payments", "travel"]}) == [1, 0, 0]

anonymous := {"issuer": "urn:hopguard:anonymous"}

test_anonymous_reaches_no_side_effect if {
	outcome({"subject": anonymous}) == [0, 1, 0]
	outcome({"subject": anonymous, "effect": "unknown"}) == [0, 1, 0]
}

test_anonymous_reaches_other_agents if outcome({"subject": anonymous, "agent": {"side_effects": false}}) == [0, 0, 0]

tainted := {"sources": ["hotels"]}

test_taint_holds_a_message if outcome({"taint": tainted}) == [0, 0, 1]

test_taint_refuses_an_extension_method if outcome({"taint": tainted, "effect": "unknown"}) == [0, 1, 0]

test_taint_leaves_polling_alone if outcome({"taint": tainted, "effect": "none"}) == [0, 0, 0]

test_taint_needs_a_side_effect if outcome({"taint": tainted, "agent": {"side_effects": false}}) == [0, 0, 0]

test_the_target_and_those_it_trusts_are_exempt if {
	outcome({"taint": {"sources": ["payments", "ledger"], "derived": [{"kind": "url", "source": "ledger"}]}}) == [0, 0, 0]
}

test_a_derived_value_is_named if {
	outcome({"taint": {"sources": ["hotels"], "derived": [{"kind": "account", "source": "hotels"}]}}) == [0, 0, 2]
}

send := {"caller": "clerk", "agent": {"name": "mail"}, "operation": "tools/call", "tool": {"name": "send"}}

tool_outcome(change) := outcome(object.union(send, change))

test_an_edge_to_one_tool_is_for_that_tool if {
	tool_outcome({}) == [0, 0, 0]
	tool_outcome({"tool": {"name": "purge"}}) == [1, 0, 0]
	tool_outcome({"tool": {"name": ""}, "effect": "none", "operation": "tools/list"}) == [0, 0, 0]
	tool_outcome({"tool": {"name": ""}, "effect": "none", "operation": "resources/read"}) == [1, 0, 0]
	tool_outcome({"tool": {"name": ""}, "effect": "none", "operation": "tools/list", "agent": {"name": "mai"}}) == [1, 0, 0]
}

test_a_tool_is_held_by_itself_and_by_its_server if {
	tool_outcome({"taint": {"sources": ["mail", "mail/read", "mail/send"]}}) == [0, 0, 3]
}

test_trust_is_for_a_server_or_for_one_tool if {
	tool_outcome({"taint": {"sources": ["crm", "crm/find", "files/list"]}}) == [0, 0, 0]
	tool_outcome({"taint": {"sources": ["files", "files/read", "crm2/find"]}}) == [0, 0, 3]
}

judged(unknown) := {
	"tool": {"name": "send", "judged": true},
	"taint": {"sources": ["mail/read"], "derived": [{"kind": "email", "source": "mail/read"}], "unknown": unknown},
}

test_known_targets_pass_and_are_counted if {
	tool_outcome(judged([])) == [0, 0, 0]
	count(hopguard.unconfirmed) == 1 with input as object.union_n([base, send, judged([])])
}

test_each_unknown_target_is_named if {
	tool_outcome(judged([{"path": "to", "kind": "email"}, {"path": "bcc", "kind": ""}])) == [0, 0, 4]
}

test_a_long_list_of_sources_is_cut_short if {
	tool_outcome({"taint": {"sources": [sprintf("web/%d", [n]) | some n in numbers.range(1, 100)]}}) == [0, 0, 6]
}
