# An agent that serves one customer is reached by that customer's users alone,
# however many agents lie between.
package hopguard

deny contains "this agent belongs to another tenant" if {
	owner := data.tenant_of[input.agent.name]
	not member_of(owner)
}

# Any trusted issuer could write the claim, so the issuer is checked too.
member_of(owner) if {
	input.subject.issuer == owner.issuer
	input.subject.claims.tenant == owner.tenant
}
