package hopguard_test

import data.hopguard

call(agent, claims, chain) := {"agent": {"name": agent}, "subject": {"claims": claims}, "chain": chain}

test_open_agent if hopguard.allow with input as call("travel", {}, [])

test_member if hopguard.allow with input as call("payments", {"groups": ["finance"]}, [])

test_outsider if not hopguard.allow with input as call("payments", {"groups": ["employees"]}, [])

test_unlisted_agent if not hopguard.allow with input as call("ledger", {"groups": ["finance"]}, [])

test_contractors_call_directly_only if {
	count(hopguard.deny) == 0 with input as call("expense", {"groups": ["contractors"]}, [])
	count(hopguard.deny) == 1 with input as call("expense", {"groups": ["contractors"]}, ["travel"])
}
