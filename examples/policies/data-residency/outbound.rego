# Some data may not leave for a third party. Patterns catch accidents; they do
# not stop an agent that encodes what it sends.
package hopguard

# A card states its own provider, so the operator's list decides.
third_party if not input.agent.name in data.in_house

strings_sent contains input.message.text

strings_sent contains value if {
	walk(input.message.data, [_, value])
	is_string(value)
}

deny contains sprintf("%s may not be sent to a third party", [what]) if {
	third_party
	some what, pattern in data.patterns
	some text in strings_sent
	regex.match(pattern, text)
}

deny contains "files may not be sent to a third party" if {
	third_party
	count(input.message.files) > 0
}
