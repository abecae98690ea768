package hopguard_test

import data.hopguard

refused(claims, chain) if count(hopguard.deny) > 0 with input as {"subject": {"claims": claims}, "chain": chain}

test_no_role_calls_one_agent if {
	not refused({}, [])
	refused({}, ["travel"])
}

test_employees_reach_three if {
	not refused({"roles": ["employee"]}, ["travel", "expense"])
	refused({"roles": ["employee"]}, ["portal", "travel", "expense"])
}

test_the_highest_role_counts if not refused({"roles": ["employee", "admin"]}, ["portal", "travel", "expense"])
