//go:build linux

package main

import "slices"

// A translated call is compared with the dearer of its two bindings, untranslated.
// That is JSON-RPC 1.0, unless one side is gRPC.
func translate(l *lab) error {
	guard, err := l.guard(setup{agents: []string{"small", "only-0", "only-1", "only-2", "only-4"}})
	if err != nil {
		return err
	}
	rpc03, rest10, rest03, grpc := dialects[1], dialects[2], dialects[3], dialects[4]
	plain := func(d dialect) *arm {
		return &arm{name: d.name, stack: guard, load: sends(32, d, l.users, lastWords, "small")}
	}
	translated := func(from, to, against dialect) *arm {
		agent := onlyAgent(slices.IndexFunc(dialects, func(d dialect) bool { return d.name == to.name }))
		if from.path == grpcPath {
			from.request = grpcRequest(agent)
		}
		return &arm{name: from.name + " to " + to.name, stack: guard, load: sends(32, from, l.users, lastWords, agent), against: against.name, limit: 1.3}
	}
	return l.compare(&table{settles: true, arms: []*arm{
		plain(jsonRPC), translated(rpc03, jsonRPC, jsonRPC), translated(jsonRPC, rpc03, jsonRPC), translated(rest03, rest10, jsonRPC),
		plain(grpc), translated(grpc, rpc03, grpc), translated(rpc03, grpc, grpc),
	}})
}
