package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

// A block takes records until it has blockSize of them, or is this old.
// Retention prunes whole blocks, so it is this much late at most.
const blockAge = time.Hour

var errNoSigner = errors.New("the store has no key to sign checkpoints with")

// Checkpoint signs every record that is not signed yet, whoever wrote it.
func (s *Store) Checkpoint(ctx context.Context) error { return s.signBlocks(ctx, true) }

// A newBlock is a block about to be signed.
type newBlock struct {
	*audit.Checkpoint
	index    audit.Indexer
	revision int64        // of audit_blocks when this was put together
	ends     []audit.Link // the last record that it adds of each writer
}

// signBlocks puts unsigned records into blocks: all of them, or only full blocks.
func (s *Store) signBlocks(ctx context.Context, all bool) error {
	if s.signer.Load() == nil {
		return errNoSigner
	}
	for {
		counted := s.unsigned.Load()
		var d newBlock
		err := s.db.snapshot(ctx, func(tx querier) error { return s.fillBlock(ctx, tx, &d) })
		n := d.index.Len()
		switch {
		case err != nil:
		case len(d.ends) == 0:
			s.unsigned.Add(-counted)
			return nil
		case n < s.blockSize && !all:
			s.unsigned.Add(int64(n) - counted)
			return nil
		default:
			err = s.sign(ctx, &d, time.Now(), nil)
		}
		if err == nil && n < s.blockSize {
			s.unsigned.Add(-counted)
			return nil
		}
		if err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// ownCheckpoint decodes a block's checkpoint, if hopguard stored it in that row. Without the
// check, an edited one would be signed anew, or one with an early date would get its block pruned.
func (s *Store) ownCheckpoint(b *storedBlock) (*audit.Checkpoint, error) {
	c, err := audit.ReadCheckpoint(b.checkpoint)
	if err != nil || c.Block != b.Number || !s.key.Tagged(b.checkpoint, b.tag) {
		return nil, &audit.Tampered{Problem: fmt.Sprintf("checkpoint %d was edited or moved", b.Number)}
	}
	return c, nil
}

// startBlock makes d the empty block after the newest. If the newest has room for
// more records, it also returns that one's checkpoint.
func (s *Store) startBlock(ctx context.Context, tx querier, d *newBlock) (open *audit.Checkpoint, err error) {
	d.Checkpoint = &audit.Checkpoint{Block: 1}
	if err := query(ctx, tx, into(&d.revision), `SELECT n FROM audit_revision WHERE id = 1`); err != nil {
		return nil, err
	}
	b, err := newestBlock(ctx, tx)
	if b == nil || err != nil {
		return nil, err
	}
	c, err := s.ownCheckpoint(b)
	if err != nil {
		s.alarm(err)
		d.Checkpoint = (&audit.Checkpoint{Block: b.Number}).Next(b.checkpoint)
		return nil, nil
	}
	d.Checkpoint = c.Next(b.checkpoint)
	size := 0
	for _, span := range c.Spans {
		size += int(span.Last - span.After)
	}
	if size < s.blockSize && b.Oldest > time.Now().Add(-blockAge).UnixNano() {
		return c, nil
	}
	return nil, nil
}

func (s *Store) alarm(err error) {
	s.log.Error("the audit log was tampered with; run `hopguard audit verify`", "error", err)
}

// fillBlock fills d with unsigned records, and checks their tags as it reads them.
// What was tampered with stays unsigned, so that `audit verify` can name it.
func (s *Store) fillBlock(ctx context.Context, tx querier, d *newBlock) error {
	all, err := tails(ctx, tx)
	var unsigned []audit.Link
	for _, from := range all {
		if _, broken := s.tamperedWriters.Load(from.Position.Writer()); !broken {
			unsigned = append(unsigned, from)
		}
	}
	if err != nil || len(unsigned) == 0 {
		return err
	}
	open, err := s.startBlock(ctx, tx, d)
	if err != nil {
		return err
	}
	var tampered *audit.Tampered
	if open != nil {
		if err := s.indexSpans(ctx, tx, open.Spans, &d.index); errors.As(err, &tampered) {
			s.alarm(err)
			d.index = audit.Indexer{}
		} else if err != nil {
			return err
		} else {
			d.Checkpoint = open
		}
	}
	for _, from := range unsigned {
		if d.index.Len() >= s.blockSize {
			break
		}
		to, err := s.indexTail(ctx, tx, from, &d.index)
		if errors.As(err, &tampered) {
			s.alarm(err)
			s.tamperedWriters.Store(from.Position.Writer(), true)
			return ErrConflict // start again without it
		} else if err != nil {
			return err
		}
		d.Cover(from, to)
		d.ends = append(d.ends, to)
	}
	return nil
}

// indexTail adds a chain's records until the block is full, and returns the last link.
func (s *Store) indexTail(ctx context.Context, tx querier, from audit.Link, index *audit.Indexer) (audit.Link, error) {
	chain := audit.HashChain{Link: from, Key: s.key}
	err := batches(ctx, tx, from.Position, chainEnd(from.Position), func(b audit.Batch) error {
		if index.Len() >= s.blockSize {
			return errEnough
		}
		return chain.Follow(b, func(e *audit.Entry) error { index.Add(e); return nil })
	})
	return chain.Link, err
}

func (s *Store) indexSpans(ctx context.Context, tx querier, spans []audit.Span, index *audit.Indexer) error {
	for _, span := range spans {
		if err := s.followSpan(ctx, tx, span, func(e *audit.Entry, _ audit.Link) error { index.Add(e); return nil }); err != nil {
			return err
		}
	}
	return nil
}

// sign stores d together with other work, unless the blocks have changed since
// it was put together: then it returns ErrConflict.
func (s *Store) sign(ctx context.Context, d *newBlock, now time.Time, work []statement) error {
	signed, err := d.Sign(*s.signer.Load(), now)
	if err != nil {
		return err
	}
	b := d.index.Block()
	work = append(work, statement{
		sql: `INSERT INTO audit_blocks (number, oldest, newest, tag, checkpoint, idx) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (number) DO UPDATE SET oldest = excluded.oldest, newest = excluded.newest,
				tag = excluded.tag, checkpoint = excluded.checkpoint, idx = excluded.idx`,
		args: []any{d.Block, b.Oldest, b.Newest, s.key.Tag(signed), signed, b.Index},
	})
	for _, l := range d.ends {
		work = append(work, statement{sql: `UPDATE audit_writers SET sealed = $1, hash = $2 WHERE id = $3`, args: []any{l.Position.Seq(), l.Hash[:], l.Position.Writer()}})
	}
	err = s.db.update(ctx, func(tx querier) error {
		err := swap(ctx, tx, `INSERT INTO audit_revision AS r (id, n) VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET n = r.n + 1 WHERE r.n = $1`, d.revision)
		if err != nil {
			return err
		}
		return executeAll(ctx, tx, work)
	})
	if err == nil {
		s.announce(d.Block, signed)
	}
	return err
}

// announce logs a checkpoint. Only a copy outside the database can show that the newest records were deleted.
func (s *Store) announce(block int64, signed string) {
	if s.announced.Swap(signed) != signed {
		s.log.Info("audit checkpoint", "block", block, "checkpoint", signed)
	}
}

// signAndAnnounce signs what is unsigned, and sees that the newest checkpoint is in the
// process log even if a command made it.
func (s *Store) signAndAnnounce(ctx context.Context) error {
	if err := s.Checkpoint(ctx); err != nil {
		return err
	}
	b, err := newestBlock(ctx, s.db.reader)
	if b == nil || err != nil {
		return err
	}
	if _, err := s.ownCheckpoint(b); err != nil {
		return err
	}
	s.announce(b.Number, b.checkpoint)
	return nil
}

// pruneLog deletes the blocks that are past retention, a few at a time, each time
// with a new checkpoint that says so.
func (s *Store) pruneLog(ctx context.Context, now time.Time) error {
	for s.retention > 0 && s.signer.Load() != nil {
		var d newBlock
		var work []statement
		err := s.db.snapshot(ctx, func(tx querier) error {
			if _, err := s.startBlock(ctx, tx, &d); err != nil {
				return err
			}
			return eachBlock(ctx, tx, func(b *storedBlock) error {
				c, err := s.ownCheckpoint(b)
				if err != nil {
					return err
				}
				if len(work) >= 16 || now.Sub(c.Time) <= s.retention {
					return errEnough
				}
				d.PrunedBlock = c.Block
				work = append(work, statement{sql: `DELETE FROM audit_blocks WHERE number = $1`, args: []any{c.Block}})
				for _, span := range c.Spans {
					d.PrunedWriter = max(d.PrunedWriter, span.Writer)
					work = append(work, statement{
						sql:  `DELETE FROM audit_batches WHERE first > $1 AND first <= $2`,
						args: []any{int64(span.From().Position), int64(span.To().Position)},
					})
				}
				return nil
			})
		})
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		if len(work) == 0 {
			break
		}
		if err := s.sign(ctx, &d, now, work); err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
	}
	return nil
}
