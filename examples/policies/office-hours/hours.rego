# Outside office hours, a side effect waits for a person.
package hopguard

hold contains "outside office hours (Monday to Friday, 08:00 to 18:00 in Berlin)" if {
	input.agent.side_effects
	not open
}

open if {
	now := [time.now_ns(), "Europe/Berlin"]
	not time.weekday(now) in {"Saturday", "Sunday"}
	[hour, _, _] := time.clock(now)
	hour >= 8
	hour < 18
}
