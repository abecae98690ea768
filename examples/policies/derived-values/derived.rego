# Trust a source, but not with the account number. With this in hopguard.yaml,
#
#   agents:
#     payments: {url: ..., side_effects: true, trusts: [hotels]}
#
# reading hotels' output no longer holds a message to payments. This rule still
# holds one with a URL, address or account that came from another agent.
package hopguard

hold contains sprintf("the %s in this message came from %s, not from the user", [value.kind, value.source]) if {
	input.agent.side_effects
	some value in input.taint.derived
}
