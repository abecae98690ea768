package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/hopguard/hopguard/internal/audit"
)

// Verify checks the whole audit log as it is at one moment: each record, and
// everything that a search relies on to find it. What it finds wrong is an
// *audit.Tampered.
func (s *Store) Verify(ctx context.Context, v *audit.Verifier) (report audit.Report, err error) {
	err = s.db.snapshot(ctx, func(tx querier) error {
		var index audit.Indexer
		if err := eachBlock(ctx, tx, func(b *storedBlock) error { return s.verifyBlock(ctx, tx, v, b, &index) }); err != nil {
			return err
		}
		if err := s.verifyTails(ctx, tx, v); err != nil {
			return err
		}
		report, err = v.Finish()
		if err != nil {
			return err
		}
		return findStray(ctx, tx, v.Followed())
	})
	return report, err
}

func (s *Store) verifyBlock(ctx context.Context, tx querier, v *audit.Verifier, b *storedBlock, index *audit.Indexer) error {
	if _, err := s.ownCheckpoint(b); err != nil {
		return err
	}
	c, err := v.Block(b.checkpoint)
	if err != nil {
		return err
	}
	for _, span := range c.Spans {
		if err := v.Resume(span.From()); err != nil {
			return err
		}
		err := s.followSpan(ctx, tx, span, func(e *audit.Entry, at audit.Link) error {
			index.Add(e)
			if _, err := s.taintSet(ctx, e.TaintSet()); err != nil {
				return err
			}
			return v.Record(at, true)
		})
		if err != nil {
			return err
		}
	}
	if want := index.Block(); want.Oldest != b.Oldest || want.Newest != b.Newest || !bytes.Equal(want.Index, b.Index) {
		return &audit.Tampered{Problem: fmt.Sprintf("the index of block %d was edited, so searches may miss its records", b.Number)}
	}
	return nil
}

func (s *Store) verifyTails(ctx context.Context, tx querier, v *audit.Verifier) error {
	links, err := tails(ctx, tx)
	for i := 0; err == nil && i < len(links); i++ {
		chain := audit.HashChain{Link: links[i], Key: s.key}
		if err := v.Resume(chain.Link); err != nil {
			return err
		}
		err = batches(ctx, tx, chain.Position, chainEnd(chain.Position), func(b audit.Batch) error {
			return chain.Follow(b, func(e *audit.Entry) error {
				_, err := s.taintSet(ctx, e.TaintSet())
				return cmp.Or(err, v.Record(chain.Link, false))
			})
		})
	}
	return err
}

// findStray looks for records outside the chains that were followed.
func findStray(ctx context.Context, tx querier, chains []audit.Span) error {
	between := func(after, last audit.Position) error {
		return batches(ctx, tx, after, last, func(b audit.Batch) error {
			return &audit.Tampered{Position: b.First, Problem: "belongs to no chain: it was inserted, or hidden from searches"}
		})
	}
	after := audit.Position(math.MinInt64)
	for _, chain := range chains {
		if err := between(after, chain.From().Position); err != nil {
			return err
		}
		after = chain.To().Position
	}
	return between(after, math.MaxInt64)
}
