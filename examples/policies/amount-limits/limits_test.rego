package hopguard_test

import data.hopguard

pay(parts) := result if result := hopguard with input as {"agent": {"name": "payments"}, "message": {"data": parts}}

test_small_passes if {
	result := pay([{"amount": 1000}])
	count(result.deny | result.hold) == 0
}

test_large_waits if pay([{"amount": 1000.01}]).hold == {"over 1000 needs a person"}

test_split_payments_add_up if count(pay([{"amount": 600}, {"items": [{"amount": 600}]}]).hold) == 1

test_huge_is_refused if pay([{"amount": 10001}]).deny == {"the most that an agent may pay is 10000"}

test_odd_amounts_are_refused if {
	every amount in ["5", -5, null] {
		pay([{"amount": amount}]).deny == {"an amount must be a positive number"}
	}
}

test_no_amount_waits if count(pay([]).hold) == 1

test_other_agents_are_left_alone if {
	count(hopguard.hold) == 0 with input as {"agent": {"name": "hotels"}, "message": {"data": [{"amount": 5000}]}}
}
