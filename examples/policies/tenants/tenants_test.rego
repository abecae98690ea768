package hopguard_test

import data.hopguard

refused(agent, issuer, claims) if {
	count(hopguard.deny) > 0 with input as {"agent": {"name": agent}, "subject": {"issuer": issuer, "claims": claims}}
}

test_own_tenant if not refused("acme-ledger", "https://id.example.com", {"tenant": "acme"})

test_other_tenant if refused("acme-ledger", "https://id.example.com", {"tenant": "globex"})

test_no_tenant if refused("acme-ledger", "https://id.example.com", {})

test_other_issuer if refused("acme-ledger", "https://id.example.net", {"tenant": "acme"})

test_shared_agent if not refused("travel", "https://id.example.com", {})
