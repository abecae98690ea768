package audit

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"math"
	"slices"
	"sort"
	"time"
)

// A Log is a view of the stored records, to be searched.
type Log struct {
	Blocks []Block // in the order written
	// Indexes loads the indexes of blocks, and leaves out any that have been pruned.
	Indexes func(blocks []int64) (map[int64][]byte, error)
	// Batches visits the batches that start at the given positions.
	Batches func(first []Position, visit func(Batch) error) error
	// Fill gives a record the Taint that its TaintSet names.
	Fill func(*Record) error
}

// A search asks for this many at once, which is some 4 MB of each. The database works
// ahead while the rows of one query are read, but stands idle between queries.
const (
	indexesAtOnce = 32
	recordsAtOnce = 512
)

// A loader reads the indexes of a list of blocks, in order.
type loader struct {
	log    *Log
	blocks []Block
	brief  bool // the search may stop early, so little is read ahead at first
	page   map[int64][]byte
	end    int // page covers the blocks before this index
}

func (d *loader) load(i int) (*index, error) {
	b := d.blocks[i]
	if b.Index != nil {
		return parseIndex(b.Index)
	}
	if i >= d.end {
		size := indexesAtOnce
		if d.brief {
			size = min(size, 1+i/8)
		}
		d.end = min(i+size, len(d.blocks))
		var numbers []int64
		for _, b := range d.blocks[i:d.end] {
			if b.Index == nil {
				numbers = append(numbers, b.Number)
			}
		}
		page, err := d.log.Indexes(numbers)
		if err != nil {
			return nil, err
		}
		d.page = page
	}
	if d.page[b.Number] == nil {
		return &index{}, nil
	}
	return parseIndex(d.page[b.Number])
}

// bounds turns a filter's times into those of an index.
func bounds(since, until time.Time) (from, to int64) {
	// Sub saturates where UnixNano would overflow.
	from, to = int64(since.Sub(time.Unix(0, 0))), math.MaxInt64
	if !until.IsZero() {
		to = int64(until.Sub(time.Unix(0, 0)))
	}
	return from, to
}

var errStop = errors.New("enough records")

// Calls returns the latest record of each call that matches f, oldest first.
func (l *Log) Calls(f Filter) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		var newest []*Record
		yielded := 0
		err := l.search(&f, nil, func(r *Record) bool {
			if f.Last <= 0 {
				yielded++
				return yield(r, nil) && yielded != f.First
			}
			newest = append(newest, r)
			return len(newest) < f.Last
		})
		if err != nil && !errors.Is(err, errStop) {
			yield(nil, err)
			return
		}
		for _, r := range slices.Backward(newest) {
			if !yield(r, nil) {
				return
			}
		}
	}
}

// Chains returns the calls of each chain that has a call, chain or task of
// this id, oldest first within a chain, for Tree.
func (l *Log) Chains(id string) ([]*Record, error) {
	var chains []string
	var records []*Record
	// The search for the id reads every index. Noting the chains in each, at
	// 8 KB a block, spares the searches that follow from reading them again.
	noted := map[int64]*chainSet{}
	note := func(b Block, x *index) { noted[b.Number] = x.chains() }
	err := l.search(&Filter{ID: id}, note, func(r *Record) bool {
		if r.Chain == "" { // refused before it joined one
			records = append(records, r)
		} else if !slices.Contains(chains, r.Chain) {
			chains = append(chains, r.Chain)
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	for _, chain := range chains {
		few, mark := *l, shortFingerprint(chain)
		few.Blocks = slices.DeleteFunc(slices.Clone(l.Blocks), func(b Block) bool {
			return b.Index == nil && noted[b.Number] != nil && !noted[b.Number].has(mark)
		})
		for r, err := range few.Calls(Filter{Chain: chain}) {
			if err != nil {
				return nil, err
			}
			records = append(records, r)
		}
	}
	return records, nil
}

// A chainSet has a bit for each short fingerprint of a chain.
type chainSet [1 << 16 / 8]byte

func (s *chainSet) has(chain uint16) bool { return s[chain/8]&(1<<(chain%8)) != 0 }

func (x *index) chains() *chainSet {
	var s chainSet
	var r row
	for i := range x.len() {
		x.read(i, &r)
		s[r.chain/8] |= 1 << (r.chain % 8)
	}
	return &s
}

// A scan is a block that a search has opened, and whose times it has not yet gone beyond.
type scan struct {
	*index
	hits []row // in the order of the search
	end  int64
}

// search merges the blocks by time: newest first if f.Last is set.
//
// A record has the time at which its call began, and a long call's outcome is written
// to a much later block. So blocks overlap in time, and a row is not passed on until
// every block that could have a later record of its call is open.
//
// If note is set, it sees each index that had to be loaded.
func (l *Log) search(f *Filter, note func(Block, *index), yield func(*Record) bool) error {
	from, to := bounds(f.Since, f.Until)
	blocks := slices.DeleteFunc(slices.Clone(l.Blocks), func(b Block) bool { return b.Newest < from || b.Oldest >= to || b.Oldest > b.Newest })
	sign, chunk, enough := int64(1), 4096, recordsAtOnce
	limit := cmp.Or(f.Last, f.First)
	if limit > 0 {
		chunk, enough = min(chunk, limit+8), 1
	}
	if f.Last > 0 {
		sign = -1
	}
	start := func(b Block) int64 { return min(sign*b.Oldest, sign*b.Newest) }
	slices.SortFunc(blocks, func(a, b Block) int { return cmp.Compare(start(a), start(b)) })

	// A call's first record may match such a filter while its last does not.
	changing := cmp.Or(f.Decision, f.Reason, f.Task, f.ID, f.Would, f.WouldReason, f.Draft) != ""
	var open []*scan
	var waiting [][]row
	count := 0 // of the rows in waiting
	indexes := loader{log: l, blocks: blocks, brief: limit > 0}
	for i, b := range blocks {
		x, err := indexes.load(i)
		if err != nil {
			return cmp.Or(l.fetchAll(waiting, f, yield), err) // a damaged block does not hide the calls before it
		}
		if note != nil && b.Index == nil {
			note(b, x)
		}
		hits := x.match(f, from, to)
		if sign < 0 {
			slices.Reverse(hits)
		}
		open = append(open, &scan{x, hits, max(sign*b.Oldest, sign*b.Newest)})
		horizon := int64(math.MaxInt64)
		if i+1 < len(blocks) {
			horizon = start(blocks[i+1])
		}
		var ready []row
		for _, s := range open {
			for ; len(s.hits) > 0 && sign*s.hits[0].time < horizon; s.hits = s.hits[1:] {
				if r := s.hits[0]; !changing || !superseded(r, open) {
					ready = append(ready, r)
				}
			}
		}
		open = slices.DeleteFunc(open, func(s *scan) bool { return s.end < horizon })
		ready = latest(ready)
		slices.SortFunc(ready, func(a, b row) int {
			return int(sign) * cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.position(), b.position()))
		})
		for rows := range slices.Chunk(ready, chunk) {
			waiting, count = append(waiting, rows), count+len(rows)
			if count >= enough {
				if err := l.fetchAll(waiting, f, yield); err != nil {
					return err
				}
				waiting, count = nil, 0
			}
		}
	}
	return l.fetchAll(waiting, f, yield)
}

// match returns the rows that may pass f.
func (x *index) match(f *Filter, from, to int64) []row {
	classes := make([]bool, len(x.classes))
	for i, k := range x.classes {
		classes[i] = f.matchClass(k)
	}
	subject, task, chain, call := shortFingerprint(f.Subject), shortFingerprint(f.Task), shortFingerprint(f.Chain), fingerprint(f.Call)
	id, shortID := fingerprint(f.ID), shortFingerprint(f.ID)
	var hits []row
	var r row
	for i := range x.len() {
		x.read(i, &r)
		if classes[r.class] && r.time >= from && r.time < to &&
			(f.Subject == "" || r.subject == subject) && (f.Task == "" || r.task == task) &&
			(f.Chain == "" || r.chain == chain) && (f.Call == "" || r.call == call) &&
			(f.ID == "" || r.call == id || r.chain == shortID || r.task == shortID) {
			hits = append(hits, r)
		}
	}
	return hits
}

// superseded reports whether a later record of the same call is in another
// block, where it may not have matched the filter.
func superseded(hit row, open []*scan) bool {
	return slices.ContainsFunc(open, func(s *scan) bool {
		var r row
		i := sort.Search(s.len(), func(i int) bool {
			s.read(i, &r)
			return compareRows(r, hit) > 0
		})
		if i == s.len() {
			return false
		}
		s.read(i, &r)
		return sameCall(r, hit)
	})
}

// fetchAll fetches the groups in one query. If that fails it goes group by
// group, or one damaged batch would hide the calls of the blocks before its own.
func (l *Log) fetchAll(groups [][]row, f *Filter, yield func(*Record) bool) error {
	if len(groups) > 1 {
		if err := l.fetch(slices.Concat(groups...), f, yield); err == nil || errors.Is(err, errStop) {
			return err
		}
	}
	for _, rows := range groups {
		if err := l.fetch(rows, f, yield); err != nil {
			return err
		}
	}
	return nil
}

// fetch reads the records that rows point to, and yields those that match. If
// it cannot read them all, it yields none.
func (l *Log) fetch(rows []row, f *Filter, yield func(*Record) bool) error {
	slots := make(map[Position]int, len(rows))
	lastWanted := map[Position]Position{}
	for i, r := range rows {
		slots[r.position()] = i
		lastWanted[r.batch] = max(lastWanted[r.batch], r.position())
	}
	records := make([]*Record, len(rows))
	err := l.Batches(slices.Collect(maps.Keys(lastWanted)), func(b Batch) error {
		last := lastWanted[b.First]
		err := b.Each(func(e *Entry) error {
			if i, ok := slots[e.Position]; ok {
				records[i] = e.Record()
			}
			if e.Position == last {
				return errStop
			}
			return nil
		})
		if errors.Is(err, errStop) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, r := range records {
		if r == nil || !f.Match(r) {
			continue
		}
		if r.TaintSet != "" {
			if err := l.Fill(r); err != nil {
				return err
			}
		}
		if !yield(r) {
			return errStop
		}
	}
	return nil
}
