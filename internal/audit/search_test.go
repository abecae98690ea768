package audit

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

// A shelf stores one call in each block, and counts what a search asks for.
type shelf struct {
	Log
	indexes         map[int64][]byte
	bodies          map[Position][]byte
	queries, loaded int
}

// newShelf makes n calls, of which the first and last share a chain.
func newShelf(n int) *shelf {
	s := &shelf{indexes: map[int64][]byte{}, bodies: map[Position][]byte{}}
	chain := HashChain{Key: NewKey([32]byte{})}
	for i := range n {
		r := Record{Call: fmt.Sprint("call", i), Chain: fmt.Sprint("chain", i%(n-1)), Time: time.Unix(int64(i+1), 0), Status: 200}
		batch := chain.Append([][]byte{r.Encode(nil)})
		var x Indexer
		must(0, batch.Each(func(e *Entry) error { x.Add(e); return nil }))
		b := x.Block()
		s.bodies[batch.First], s.indexes[int64(i+1)] = batch.Body, b.Index
		s.Blocks = append(s.Blocks, Block{Number: int64(i + 1), Oldest: b.Oldest, Newest: b.Newest})
	}
	s.Indexes = func(blocks []int64) (map[int64][]byte, error) {
		s.queries, s.loaded = s.queries+1, s.loaded+len(blocks)
		page := map[int64][]byte{}
		for _, number := range blocks {
			page[number] = s.indexes[number]
		}
		return page, nil
	}
	s.Batches = func(first []Position, visit func(Batch) error) (err error) {
		s.queries++
		for _, p := range first {
			err = errors.Join(err, visit(Batch{p, Format, s.bodies[p]}))
		}
		return err
	}
	return s
}

func (s *shelf) count(f Filter) (n int, err error) {
	for _, err = range s.Calls(f) {
		if err == nil {
			n++
		}
	}
	return n, err
}

func TestASearchAsksForManyBlocksAtOnce(t *testing.T) {
	s := newShelf(600)
	delete(s.indexes, 40) // pruned during the search
	if n, err := s.count(Filter{}); n != 599 || err != nil || s.queries > 25 {
		t.Errorf("%d calls in %d queries, error %v", n, s.queries, err)
	}
	s.loaded = 0
	if n, err := s.count(Filter{Last: 3}); n != 3 || err != nil || s.loaded != 3 {
		t.Errorf("the last %d calls took %d indexes, error %v", n, s.loaded, err)
	}
}

func TestChainsReadsAgainOnlyTheBlocksOfAChain(t *testing.T) {
	s := newShelf(100)
	if got := must(s.Chains("call99")); len(got) != 2 || got[0].Call != "call0" || s.loaded != 102 {
		t.Errorf("%d calls took %d indexes", len(got), s.loaded)
	}
}

func TestDamageHidesNoEarlierCall(t *testing.T) {
	for name, damage := range map[string]func(*shelf){
		"index": func(s *shelf) { s.indexes[51] = []byte{0xff} },
		"batch": func(s *shelf) { s.bodies[51] = []byte("x") },
	} {
		s := newShelf(100)
		damage(s)
		var tampered *Tampered
		if n, err := s.count(Filter{}); n != 50 || !errors.As(err, &tampered) {
			t.Errorf("with a damaged %s: %d calls, error %v", name, n, err)
		}
	}
}
