package wire

import (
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

func (s State) spell(d Dialect) string {
	switch {
	case d == JSONRPC03:
		return string(s)
	case s == StateUnknown:
		return "TASK_STATE_UNSPECIFIED"
	case s == StateCanceled && d == REST03:
		return "TASK_STATE_CANCELLED"
	}
	return "TASK_STATE_" + strings.ToUpper(strings.ReplaceAll(string(s), "-", "_"))
}

// states holds every spelling of every state, the enum's numbers included.
var states = func() map[string]State {
	all := map[string]State{}
	for number, s := range []State{
		StateUnknown, StateSubmitted, StateWorking, StateCompleted, StateFailed,
		StateCanceled, StateInputRequired, StateRejected, StateAuthRequired,
	} {
		for _, spelling := range []string{s.spell(V1), s.spell(JSONRPC03), s.spell(REST03), strconv.Itoa(number)} {
			all[spelling] = s
		}
	}
	return all
}()
