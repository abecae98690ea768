package hopguard_test

import data.hopguard

decide(chain, side_effects) := result if {
	result := hopguard with input as {
		"chain": chain,
		"agent": {"side_effects": side_effects},
		"scopes": ["expense:read", "expense:write"],
	}
}

test_first_hop_keeps_everything if decide([], true) == {"deny": set(), "drop_scopes": set()}

test_later_hops_only_read if decide(["travel"], false) == {"deny": set(), "drop_scopes": {"expense:write"}}

test_later_hops_reach_no_side_effect if count(decide(["travel"], true).deny) == 1
