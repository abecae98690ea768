package hopguard_test

import data.hopguard

held(at, side_effects) if {
	now := time.parse_rfc3339_ns(at)
	count(hopguard.hold) > 0 with time.now_ns as now with input as {"agent": {"side_effects": side_effects}}
}

test_monday_morning if not held("2026-03-02T08:00:00+01:00", true)

test_monday_evening if held("2026-03-02T18:00:00+01:00", true)

test_sunday if held("2026-03-01T12:00:00+01:00", true)

test_reading_is_always_open if not held("2026-03-01T12:00:00+01:00", false)
