package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

// batchSize is the most records in one row.
const batchSize = 1024

// appendRecords adds encoded records to a chain, and the statements that store
// them to work. The zero HashChain starts a new one.
func (s *Store) appendRecords(chain *audit.HashChain, work []statement, records [][]byte) ([]statement, error) {
	if len(records) == 0 {
		return work, nil
	}
	at := chain.Position
	if _, broken := s.tamperedWriters.Load(at.Writer()); at == 0 || broken || at.Seq()+int64(len(records)) >= audit.MaxSeq {
		writer, err := s.newWriter()
		if err != nil {
			return nil, err
		}
		*chain = audit.HashChain{Link: audit.Link{Position: audit.At(writer, 0)}, Key: s.key}
	}
	for chunk := range slices.Chunk(records, batchSize) {
		work = append(work, insertBatch(chain.Append(chunk)))
	}
	return work, nil
}

const batchColumns = `first, format, body`

func insertBatch(b audit.Batch) statement {
	return statement{sql: `INSERT INTO audit_batches (` + batchColumns + `) VALUES ($1, $2, $3)`, args: []any{int64(b.First), b.Format, b.Body}}
}

func (s *Store) newWriter() (id int64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err = s.db.update(ctx, func(tx querier) error {
		err := query(ctx, tx, into(&id), `INSERT INTO audit_writers (sealed, hash) VALUES (0, $1) RETURNING id`, make([]byte, len(audit.Hash{})))
		if err != nil || !s.serving {
			return err
		}
		return executeAll(ctx, tx, []statement{s.takeLease(id, time.Now())})
	})
	return id, err
}

// appended is called after a transaction that was to store n records. One that failed
// may be on disk all the same. Nobody then knows where its chain ends, so a new one starts.
func (s *Store) appended(chain *audit.HashChain, n int, err error) {
	if n == 0 {
		return
	}
	if err != nil {
		*chain = audit.HashChain{}
		return
	}
	if s.unsigned.Add(int64(n)) >= int64(s.blockSize) {
		signal(s.blockFull)
	}
}

func scanBatch(visit func(audit.Batch) error) func(scanner) error {
	return func(row scanner) error {
		var b audit.Batch
		if err := row.Scan(&b.First, &b.Format, &b.Body); err != nil {
			return err
		}
		return visit(b)
	}
}

// errEnough ends a query or a visit early, and is no failure.
var errEnough = errors.New("enough rows")

// batches visits the batches that start after one position and up to another,
// until visit returns an error. It holds no query open meanwhile.
func batches(ctx context.Context, q querier, after, last audit.Position, visit func(audit.Batch) error) error {
	const pageSize = 512
	var page []audit.Batch
	collect := scanBatch(func(b audit.Batch) error { page = append(page, b); return nil })
	for {
		page = page[:0]
		err := query(ctx, q, collect, `SELECT `+batchColumns+` FROM audit_batches WHERE first > $1 AND first <= $2 ORDER BY first LIMIT $3`, int64(after), int64(last), pageSize)
		if err != nil {
			return err
		}
		for _, b := range page {
			if err := visit(b); errors.Is(err, errEnough) {
				return nil
			} else if err != nil {
				return err
			}
		}
		if len(page) < pageSize {
			return nil
		}
		after = page[pageSize-1].First
	}
}

func chainEnd(p audit.Position) audit.Position { return audit.At(p.Writer(), audit.MaxSeq) }

// The positions of writer w's records, in SQL.
const (
	chainStartSQL = `w.id * 4294967296`
	chainEndSQL   = `w.id * 4294967296 + 4294967295`
)

// tails finds the writers with records that are not signed yet, and returns the last signed link of each.
func tails(ctx context.Context, q querier) (links []audit.Link, err error) {
	err = query(ctx, q, func(row scanner) error {
		var l audit.Link
		var hash []byte
		err := row.Scan(&l.Position, &hash)
		copy(l.Hash[:], hash)
		links = append(links, l)
		return err
	}, `SELECT `+chainStartSQL+` + w.sealed, w.hash FROM audit_writers w
		WHERE (SELECT min(first) FROM audit_batches WHERE first > `+chainStartSQL+` + w.sealed) <= `+chainEndSQL+` ORDER BY w.id`)
	return links, err
}

// A storedBlock is a row of audit_blocks.
type storedBlock struct {
	audit.Block
	tag        []byte
	checkpoint string
}

// block returns the first block that the rest of a query selects, or nil.
func block(ctx context.Context, q querier, rest string, args ...any) (b *storedBlock, err error) {
	err = query(ctx, q, func(row scanner) error {
		b = new(storedBlock)
		return row.Scan(&b.Number, &b.Oldest, &b.Newest, &b.tag, &b.checkpoint, &b.Index)
	}, `SELECT number, oldest, newest, tag, checkpoint, idx FROM audit_blocks `+rest+` LIMIT 1`, args...)
	return b, err
}

func newestBlock(ctx context.Context, q querier) (*storedBlock, error) {
	return block(ctx, q, `ORDER BY number DESC`)
}

// eachBlock visits the blocks in order, until visit returns an error.
func eachBlock(ctx context.Context, q querier, visit func(*storedBlock) error) error {
	b, err := block(ctx, q, `ORDER BY number`)
	for err == nil && b != nil {
		if err := visit(b); err != nil {
			return err
		}
		b, err = block(ctx, q, `WHERE number > $1 ORDER BY number`, b.Number)
	}
	return err
}

// followSpan checks a span's records, and visits each with its link.
func (s *Store) followSpan(ctx context.Context, q querier, span audit.Span, visit func(*audit.Entry, audit.Link) error) error {
	chain := audit.HashChain{Link: span.From(), Key: s.key}
	err := batches(ctx, q, chain.Position, span.To().Position, func(b audit.Batch) error {
		return chain.Follow(b, func(e *audit.Entry) error { return visit(e, chain.Link) })
	})
	if err != nil {
		return err
	}
	return chain.Reached(span)
}
