package audit

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
)

// An Edge counts the calls from one caller to one agent, server or tool. Its names
// are those of a Filter that selects these calls, so each may be None.
type Edge struct {
	Caller, Agent, Tool string
	Counts
}

// Counts says what became of some calls.
type Counts struct {
	Allowed, Refused, Held int
	WouldRefuse, WouldHold int // of those allowed, because their target is only observed
	DraftDiffers           int // of all
}

// Total returns how many calls there are.
func (c Counts) Total() int { return c.Allowed + c.Refused + c.Held }

// Plus returns the sum of two counts.
func (c Counts) Plus(d Counts) Counts {
	return Counts{
		c.Allowed + d.Allowed, c.Refused + d.Refused, c.Held + d.Held,
		c.WouldRefuse + d.WouldRefuse, c.WouldHold + d.WouldHold, c.DraftDiffers + d.DraftDiffers,
	}
}

// Countable reports whether Edges can count what f selects. The indexes have only
// fingerprints of subjects and ids, which different values may share.
func (f *Filter) Countable() bool { return cmp.Or(f.Subject, f.Task, f.Chain, f.Call, f.ID) == "" }

// Edges counts what Calls would return for f with OnlyCalls set, from the indexes alone.
// It takes no account of Last and First. A record of counted refusals adds its Count.
func (l *Log) Edges(f Filter) ([]Edge, error) {
	if !f.Countable() {
		return nil, errors.New("calls cannot be counted by subject or id")
	}
	from, to := bounds(f.Since, f.Until)
	type call struct {
		time int64
		id   uint32
	}
	counts := map[class]int{}
	pending := map[call]class{} // calls that are open or held; a later block may have their outcome
	newestPending := int64(math.MinInt64)
	indexes := loader{log: l, blocks: slices.DeleteFunc(slices.Clone(l.Blocks), func(b Block) bool { return b.Newest < from || b.Oldest >= to })}
	previous := []*scan{{index: &index{}}}
	for n := range indexes.blocks {
		x, err := indexes.load(n)
		if err != nil {
			return nil, err
		}
		totals := make([]int, len(x.classes))
		var r row
		for i, overlap := 0, newestPending; i < x.len(); i++ {
			x.read(i, &r)
			if r.time < from || r.time >= to || r.opening && superseded(r, previous) { // its chain was signed after that of its outcome
				continue
			}
			if r.time <= overlap {
				delete(pending, call{r.time, r.call})
			}
			if k := &x.classes[r.class]; k.pending || k.decision == Hold {
				pending[call{r.time, r.call}] = *k
				newestPending = max(newestPending, r.time)
			} else {
				totals[r.class]++
			}
		}
		for i, n := range totals {
			counts[x.classes[i]] += n
		}
		previous[0].index = x
	}
	for _, k := range pending {
		counts[k]++
	}
	maps.DeleteFunc(counts, func(k class, n int) bool { return n == 0 || !k.call || !f.matchClass(k) })
	return edges(counts), nil
}

func edges(counts map[class]int) []Edge {
	byNames := map[[3]string]Edge{}
	for k, records := range counts {
		names := [3]string{cmp.Or(k.caller, None), cmp.Or(k.agent, None), cmp.Or(k.tool, None)}
		e, calls := byNames[names], records*max(k.count, 1)
		e.Caller, e.Agent, e.Tool = names[0], names[1], names[2]
		switch k.decision {
		case Allow:
			e.Allowed += calls
		case Hold:
			e.Held += calls
		default:
			e.Refused += calls
		}
		switch k.would {
		case Deny:
			e.WouldRefuse += calls
		case Hold:
			e.WouldHold += calls
		}
		if k.draft != "" {
			e.DraftDiffers += calls
		}
		byNames[names] = e
	}
	return slices.SortedFunc(maps.Values(byNames), func(a, b Edge) int {
		return cmp.Or(cmp.Compare(a.Caller, b.Caller), cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Tool, b.Tool))
	})
}
