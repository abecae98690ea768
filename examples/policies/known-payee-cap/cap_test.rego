package hopguard_test

import data.hopguard

asks(sources, arguments) if {
	count(hopguard.confirm) > 0 with input as {
		"tool": {"name": "send_money", "arguments": arguments},
		"taint": {"sources": sources},
	}
}

test_a_small_payment_passes if not asks(["mail/read"], {"amount": 200})

test_a_large_payment_is_asked_about if asks(["mail/read"], {"amount": 200.01})

test_an_amount_that_is_no_number_is_asked_about if {
	every arguments in [{"amount": "9000"}, {"amount": [1]}, {"amount": -9000}, {}] {
		asks(["mail/read"], arguments)
	}
}

test_a_caller_that_has_read_nothing_is_not_asked if not asks([], {"amount": 9000})
