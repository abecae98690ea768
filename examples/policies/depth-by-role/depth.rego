# How far a request may travel depends on who made it. limits.depth still caps it.
package hopguard

depth_of := {"admin": 5, "employee": 3}

limit := max({1} | {depth_of[role] | some role in input.subject.claims.roles})

deny contains sprintf("your requests may pass through at most %d agents", [limit]) if count(input.chain) + 1 > limit
