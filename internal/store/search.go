package store

import (
	"context"
	"iter"
	"strconv"

	"github.com/hopguard/hopguard/internal/audit"
)

// Calls returns the latest record of each call that matches f, oldest first.
func (s *Store) Calls(ctx context.Context, f audit.Filter) iter.Seq2[*audit.Record, error] {
	return func(yield func(*audit.Record, error) bool) {
		log, err := s.currentLog(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		log.Calls(f)(yield)
	}
}

// Chains returns the calls of each chain that has a call, chain or task of
// this id, oldest first within a chain, for audit.Tree.
func (s *Store) Chains(ctx context.Context, id string) ([]*audit.Record, error) {
	if id == "" {
		return nil, nil
	}
	log, err := s.currentLog(ctx)
	if err != nil {
		return nil, err
	}
	return log.Chains(id)
}

// Edges counts the calls that match f, by caller, agent and tool. f must be Countable.
func (s *Store) Edges(ctx context.Context, f audit.Filter) ([]audit.Edge, error) {
	log, err := s.currentLog(ctx)
	if err != nil {
		return nil, err
	}
	return log.Edges(f)
}

func (s *Store) currentLog(ctx context.Context) (log *audit.Log, err error) {
	err = s.db.snapshot(ctx, func(tx querier) (err error) {
		log, err = s.readLog(ctx, tx)
		return err
	})
	return log, err
}

// indexes loads the indexes of blocks. The numbers are parameters, so that
// PostgreSQL prepares a statement for each length of list and not for each list.
func (s *Store) indexes(ctx context.Context, blocks []int64) (map[int64][]byte, error) {
	var list []byte
	args := make([]any, len(blocks))
	for i, number := range blocks {
		list, args[i] = strconv.AppendInt(append(list, ",$"...), int64(i+1), 10), number
	}
	found := make(map[int64][]byte, len(blocks))
	return found, query(ctx, s.db.reader, func(row scanner) error {
		var b audit.Block
		err := row.Scan(&b.Number, &b.Index)
		found[b.Number] = b.Index
		return err
	}, `SELECT number, idx FROM audit_blocks WHERE number IN (`+string(list[1:])+`)`, args...)
}

// readLog reads the parts of the log that may yet change: the newest block, and the
// unsigned records, which it indexes. The rest is read as a search needs it.
func (s *Store) readLog(ctx context.Context, tx querier) (*audit.Log, error) {
	log := &audit.Log{
		Indexes: func(blocks []int64) (map[int64][]byte, error) { return s.indexes(ctx, blocks) },
		Fill:    func(r *audit.Record) error { return s.fillTaint(ctx, r) },
		Batches: func(first []audit.Position, visit func(audit.Batch) error) error {
			var list []byte
			for _, p := range first {
				list = strconv.AppendInt(append(list, ','), int64(p), 10)
			}
			return query(ctx, s.db.reader, scanBatch(visit), `SELECT `+batchColumns+` FROM audit_batches WHERE first IN (`+string(list[1:])+`)`)
		},
	}
	err := query(ctx, tx, func(row scanner) error {
		var b audit.Block
		err := row.Scan(&b.Number, &b.Oldest, &b.Newest)
		log.Blocks = append(log.Blocks, b)
		return err
	}, `SELECT number, oldest, newest FROM audit_blocks ORDER BY number`)
	if err != nil {
		return nil, err
	}
	if newest, err := newestBlock(ctx, tx); err != nil {
		return nil, err
	} else if newest != nil {
		log.Blocks[len(log.Blocks)-1] = newest.Block
	}

	var index audit.Indexer
	links, err := tails(ctx, tx)
	for i := 0; err == nil && i < len(links); i++ {
		err = batches(ctx, tx, links[i].Position, chainEnd(links[i].Position), func(b audit.Batch) error {
			if index.Len() >= s.blockSize {
				log.Blocks = append(log.Blocks, index.Block())
			}
			return b.Each(func(e *audit.Entry) error { index.Add(e); return nil })
		})
	}
	log.Blocks = append(log.Blocks, index.Block())
	return log, err
}
