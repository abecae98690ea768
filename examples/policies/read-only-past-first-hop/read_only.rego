# Only the agent that the user called may write. Those that it calls may read.
package hopguard

drop_scopes contains scope if {
	count(input.chain) > 0
	some scope in input.scopes
	not endswith(scope, ":read")
}

deny contains "only a user may call an agent with side effects" if {
	count(input.chain) > 0
	input.agent.side_effects
}
