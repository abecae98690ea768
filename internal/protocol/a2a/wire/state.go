package wire

import (
	"cmp"
	"strconv"
	"strings"
)

// A State is the state of a task, as 0.3 JSON-RPC spells it.
type State string

// The states of a task.
const (
	StateUnknown       State = "unknown"
	StateSubmitted     State = "submitted"
	StateWorking       State = "working"
	StateCompleted     State = "completed"
	StateFailed        State = "failed"
	StateCanceled      State = "canceled"
	StateInputRequired State = "input-required"
	StateRejected      State = "rejected"
	StateAuthRequired  State = "auth-required"
)

// Terminal reports whether the task is over for good.
func (s State) Terminal() bool {
	return s == StateCompleted || s == StateFailed || s == StateCanceled || s == StateRejected
}

// Interrupted reports whether the task waits for its caller.
func (s State) Interrupted() bool { return s == StateInputRequired || s == StateAuthRequired }

// spellings are one value as each dialect writes it. The index is the Dialect.
type spellings [3]string

// An enum is a field that has a fixed set of values.
type enum struct {
	name string
	// values can be looked up by any dialect's spelling, and by their number in protobuf.
	values map[string]spellings
}

func newEnum(name string, firstNumber int, values ...spellings) enum {
	e := enum{name, map[string]spellings{}}
	for i, v := range values {
		for _, key := range append(v[:], strconv.Itoa(firstNumber+i)) {
			e.values[key] = v
		}
	}
	return e
}

const (
	authorUser  = "ROLE_USER"
	authorAgent = "ROLE_AGENT"
)

var (
	// authors are the values of a message's role.
	authors = newEnum("role", 1, spellings{authorUser, "user", authorUser}, spellings{authorAgent, "agent", authorAgent})

	states = newEnum("state", 0,
		spellings{"TASK_STATE_UNSPECIFIED", string(StateUnknown), "TASK_STATE_UNSPECIFIED"},
		regular(StateSubmitted), regular(StateWorking), regular(StateCompleted), regular(StateFailed),
		spellings{"TASK_STATE_CANCELED", string(StateCanceled), "TASK_STATE_CANCELLED"},
		regular(StateInputRequired), regular(StateRejected), regular(StateAuthRequired))
)

func regular(s State) spellings {
	name := "TASK_STATE_" + strings.ToUpper(strings.ReplaceAll(string(s), "-", "_"))
	return spellings{name, string(s), name}
}

// stateOf returns the state that n spells, or "".
func stateOf(n *node) State { return State(states.values[n.Text()][JSONRPC03]) }

func (s State) spell(d Dialect) string { return states.values[string(cmp.Or(s, StateUnknown))][d] }
