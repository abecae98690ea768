package hopguard_test

import data.hopguard

holds(side_effects, derived) := result if {
	result := hopguard.hold with input as {
		"agent": {"side_effects": side_effects},
		"taint": {"sources": ["hotels"], "derived": derived},
	}
}

planted := [{"kind": "account", "source": "hotels"}]

test_the_users_own_values_pass if count(holds(true, [])) == 0

test_a_planted_account_waits if holds(true, planted) == {"the account in this message came from hotels, not from the user"}

test_harmless_agents_may_get_it if count(holds(false, planted)) == 0
