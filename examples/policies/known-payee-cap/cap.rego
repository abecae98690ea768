# A known payee is paid with no person, but only so much. With this in hopguard.yaml,
#
#   mcp:
#     bank:
#       tools:
#         send_money: {targets: {recipient: payee}, content: [amount, subject]}
#
# planted text cannot choose who is paid. It can still choose the amount, so
# this rule asks the user about a large one.
package hopguard

cap := 200

confirm contains sprintf("a payment of more than %d needs your confirmation", [cap]) if {
	input.tool.name == "send_money"
	count(input.taint.sources) > 0
	not small(object.get(input.tool.arguments, "amount", null))
}

# It says what may pass, so an amount that is missing or written as text is asked about too.
small(amount) if {
	is_number(amount)
	amount >= 0
	amount <= cap
}
