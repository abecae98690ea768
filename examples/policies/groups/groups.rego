# Each agent is open to some groups. An agent that is not listed is closed.
package hopguard

allow if "*" in data.access[input.agent.name]

allow if {
	some group in input.subject.claims.groups
	group in data.access[input.agent.name]
}

deny contains "contractors may not delegate" if {
	"contractors" in input.subject.claims.groups
	count(input.chain) > 0
}
