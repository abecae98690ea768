# Sensitive scopes need a second factor. Without one the call goes on, with less.
package hopguard

sensitive := {"expense:approve", "payments:send"}

drop_scopes contains scope if {
	not second_factor
	some scope in sensitive
}

# In a rule of its own: `not "mfa" in claims.amr` would not hold for a token with no amr.
second_factor if "mfa" in input.subject.claims.amr
