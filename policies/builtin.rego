# The rules that apply to every call. They are compiled apart from the
# operator's files, which can neither see nor replace them. data.config comes
# from hopguard.yaml.
package hopguard

delegation contains message if {
	input.caller != ""
	not edge
	message := sprintf("%s may not call %s: it is not in its may_call", [input.caller, target])
}

delegation contains message if {
	count(input.chain) + 1 > data.config.depth
	message := sprintf("the chain would pass through more than %d agents (limits.depth)", [data.config.depth])
}

delegation contains message if {
	input.agent.name in input.chain
	message := sprintf("%s is already in this chain", [input.agent.name])
}

deny contains "an anonymous caller cannot reach an agent with side effects" if {
	input.subject.issuer == "urn:hopguard:anonymous"
	acts
}

# Only a message can wait for a person. Without this rule a steered agent could
# reach the side effect through a method that an extension adds.
deny contains "a caller that has read untrusted output may only send messages to an agent with side effects" if {
	acts
	input.effect != "work"
	count(untrusted) > 0
}

confirm contains message if {
	may_be_steered
	not targets_known
	some source in array.slice(sort(untrusted), 0, 5)
	message := sprintf("%s has side effects, and the caller has read output from %s", [target, source])
}

confirm contains message if {
	may_be_steered
	not targets_known
	count(untrusted) > 5
	message := sprintf("the caller has also read output from %d more", [count(untrusted) - 5])
}

confirm contains message if {
	may_be_steered
	not targets_known
	some value in input.taint.derived
	value.source in untrusted
	message := sprintf("the message holds a value (%s) that came from %s and not from the user", [value.kind, value.source])
}

confirm contains message if {
	may_be_steered
	some argument in input.taint.unknown
	argument.kind != ""
	message := sprintf("the %s in %s is not a known target", [argument.kind, argument.path])
}

confirm contains message if {
	may_be_steered
	some argument in input.taint.unknown
	argument.kind == ""
	message := sprintf("the argument %s is in neither the tool's targets nor its content", [argument.path])
}

# hopguard counts these calls, and holds those past limits.unconfirmed.
unconfirmed contains "its targets are all known" if {
	may_be_steered
	targets_known
}

may_be_steered if {
	input.effect == "work"
	acts
	count(untrusted) > 0
}

# What an attacker needs is to choose where the effect lands.
targets_known if {
	input.tool.judged
	count(input.taint.unknown) == 0
}

edge if input.agent.name in data.config.agents[input.caller].may_call

edge if target in data.config.agents[input.caller].may_call

# Whoever may call one of a server's tools may open a session and list them. They
# may not read its resources or prompts, which could hold all that its other tools return.
edge if {
	input.tool.name == ""
	input.operation in data.config.with_tools
	some listed in data.config.agents[input.caller].may_call
	startswith(listed, concat("", [input.agent.name, "/"]))
}

edge if "*" in data.config.agents[input.caller].may_call

acts if {
	input.agent.side_effects
	input.effect != "none"
}

untrusted contains source if {
	some source in input.taint.sources
	not trusted(source)
}

# An agent's own words cannot steer a call back to it. A server's can: they are
# the e-mails and files that outsiders wrote.
trusted(source) if {
	input.tool.name == ""
	source == input.agent.name
}

# To trust a server is to trust each of its tools.
trusted(source) if {
	some truster in [input.agent.name, target]
	some listed in data.config.agents[truster].trusts
	listed in [source, split(source, "/")[0]]
}

target := input.agent.name if input.tool.name == ""

target := concat("/", [input.agent.name, input.tool.name]) if input.tool.name != ""
