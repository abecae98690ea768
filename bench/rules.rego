# The ten rules of baseline/policy.rego, on hopguard's input.
package hopguard

scopes := split(input.subject.claims.scope, " ")

allow if {
	input.operation == "SendMessage"
	"expense:read" in scopes
}

allow if {
	input.operation == "SendStreamingMessage"
	"expense:read" in scopes
}

allow if {
	input.operation == "GetTask"
	"expense:read" in scopes
}

allow if {
	input.operation == "CancelTask"
	"expense:read" in scopes
	"expense:write" in scopes
}

deny contains "no subject" if input.subject.id == ""

deny contains "suspended" if input.subject.id in {"suspended-1", "suspended-2"}

deny contains "a guest" if startswith(input.subject.id, "guest:")

deny contains "the tenant is frozen" if input.subject.claims.tenant == "frozen"

deny contains "more than two delegations" if count(input.chain) > 2

deny contains "approving needs MFA" if {
	"expense:approve" in scopes
	not "mfa" in input.subject.claims.amr
}
