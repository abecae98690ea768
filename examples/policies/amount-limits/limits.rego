# Small payments pass, larger ones wait for a person, and the largest are refused.
package hopguard

# An amount at any depth of any data part, so that nesting does not hide one.
# A list, not a set: two payments of 600 are 1200.
amounts := [value |
	input.agent.name == "payments"
	walk(input.message.data, [path, value])
	path[count(path) - 1] == "amount"
]

deny contains "an amount must be a positive number" if {
	some amount in amounts
	not valid(amount)
}

deny contains sprintf("the most that an agent may pay is %v", [data.limits.deny_over]) if total > data.limits.deny_over

hold contains sprintf("over %v needs a person", [data.limits.hold_over]) if total > data.limits.hold_over

# The agent may read an amount from the text, where no limit can be checked.
hold contains "a payment with no stated amount needs a person" if {
	input.agent.name == "payments"
	count(amounts) == 0
}

total := sum([amount | some amount in amounts; valid(amount)])

valid(amount) if {
	is_number(amount)
	amount > 0
}
