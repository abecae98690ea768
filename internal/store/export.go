package store

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

// Export signs what is unsigned, and writes the log for audit.VerifyExport. It
// stops at the first record that was tampered with.
func (s *Store) Export(ctx context.Context, w io.Writer) error {
	if err := s.Checkpoint(ctx); err != nil {
		return err
	}
	return s.export(ctx, audit.NewExporter(w), &audit.Part{})
}

// ExportSince is Export for the part of the log that has the calls which began at since or later.
func (s *Store) ExportSince(ctx context.Context, w io.Writer, since time.Time) error {
	if err := s.Checkpoint(ctx); err != nil {
		return err
	}
	part, err := s.findPart(ctx, since)
	if err != nil || part.Block == 0 { // the log is empty
		return err
	}
	signed, err := part.Sign(*s.signer.Load())
	if err != nil {
		return err
	}
	out := audit.NewExporter(w)
	if err := out.Part(signed); err != nil {
		return err
	}
	return s.export(ctx, out, part)
}

func (s *Store) export(ctx context.Context, out *audit.Exporter, part *audit.Part) error {
	// No snapshot: a slow reader of w must not keep SQLite's WAL from being reused.
	err := eachBlock(ctx, s.db.reader, func(b *storedBlock) error {
		if b.Number < part.Block {
			return nil
		}
		c, err := s.ownCheckpoint(b)
		if err == nil {
			err = out.Block(b.checkpoint)
		}
		for i := 0; err == nil && i < len(c.Spans); i++ {
			err = s.followSpan(ctx, s.db.reader, c.Spans[i], func(e *audit.Entry, at audit.Link) error {
				if part.LeavesOut(at.Position) {
					return nil
				}
				taint, err := s.taintSet(ctx, e.TaintSet())
				if err != nil {
					return err
				}
				return out.Record(e, taint, at)
			})
		}
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

// findPart finds each writer's first record of a call that began at since or later. It reads the
// records and not the index, which someone could edit to have hopguard sign a part that lacks a call.
func (s *Store) findPart(ctx context.Context, since time.Time) (*audit.Part, error) {
	part := &audit.Part{Since: since.UTC()}
	reached := map[int64]bool{} // by writer
	err := eachBlock(ctx, s.db.reader, func(b *storedBlock) error {
		c, err := s.ownCheckpoint(b)
		if err != nil {
			return err
		}
		if len(reached) == 0 { // all the blocks before this one can be left out
			part.Block, part.After = b.Number, map[int64]audit.Cut{}
		}
		for _, span := range c.Spans {
			if reached[span.Writer] {
				continue
			}
			cut := span.To()
			// The hour is for a signer whose clock is behind the writer's.
			if c.Time.Add(time.Hour).After(since) {
				cut, err = s.lastBefore(ctx, span, since)
			}
			if err != nil {
				return err
			}
			part.After[span.Writer] = audit.Cut{Seq: cut.Position.Seq(), Hash: cut.Hash}
			if cut != span.To() {
				reached[span.Writer] = true
			}
		}
		return nil
	})
	return part, err
}

// lastBefore returns the link before a span's first record of a call that began at since or later, or else its end.
func (s *Store) lastBefore(ctx context.Context, span audit.Span, since time.Time) (audit.Link, error) {
	last, errReached := span.From(), errors.New("reached")
	err := s.followSpan(ctx, s.db.reader, span, func(e *audit.Entry, at audit.Link) error {
		if !e.Record().Time.Before(since) {
			return errReached
		}
		last = at
		return nil
	})
	if errors.Is(err, errReached) {
		return last, nil
	}
	return last, err
}
