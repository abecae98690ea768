package hopguard

# Amounts are in minor units, so a limit means nothing without its currency.
deny contains "we only pay in US dollars" if input.payment.currency != "USD"

hold contains "over 500 dollars needs an operator" if input.payment.amount > 50000
