package hopguard_test

import data.hopguard

refusals(agent, message) := result if result := hopguard.deny with input as {"agent": {"name": agent}, "message": message}

test_ordinary_text_leaves if count(refusals("hotels", {"text": "Two nights from 2026-03-02"})) == 0

test_iban_stays if refusals("hotels", {"text": "Pay DE89 3704 0044 0532 0130 00"}) == {"an IBAN may not be sent to a third party"}

test_nested_data_is_read if count(refusals("hotels", {"data": [{"guest": {"ssn": "078-05-1120"}}]})) == 1

test_files_stay if count(refusals("hotels", {"files": [{"name": "passport.pdf"}]})) == 1

test_in_house_agents_get_it if count(refusals("payments", {"text": "Pay DE89370400440532013000"})) == 0
