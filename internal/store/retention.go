package store

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// contextLife is the least time that a context outlives its last commit. An agent
// may go on acting for a task, and so reading its context's taint, for an hour.
const contextLife = 2 * time.Hour

// These select the rows that retention deletes, given the time in $1.
const (
	endedTasks     = `touched < $1 AND key >= 0 AND void = 0 AND (ended = 1 OR length(state) = 0)`
	voidRows       = `touched < $1 AND void = 1`
	unusedContexts = `touched < $1 AND key < 0 AND NOT EXISTS (
		SELECT 1 FROM tasks_by_context c WHERE c.context = tasks.context_key AND c.owner = tasks.owner AND c.task >= 0)`
)

// pruneTasks deletes the tasks and contexts that are past retention, with their marks.
func (s *Store) pruneTasks(ctx context.Context, now time.Time) error {
	if s.retention <= 0 {
		return nil
	}
	if err := s.keeper.flush(); err != nil {
		return err
	}
	tasksBefore, contextsBefore := now.Add(-s.retention).UnixMicro(), now.Add(-max(s.retention, contextLife)).UnixMicro()
	err := s.eachPage(ctx, endedTasks, tasksBefore, func(rows []*taskRow) error {
		if err := s.keepContexts(rows, contextsBefore); err != nil {
			return err
		}
		return s.deleteRows(rows, endedTasks, tasksBefore, now)
	})
	if err != nil {
		return err
	}
	// A void row may be all that is left of its context, so it stays as long as one.
	for _, where := range []string{voidRows, unusedContexts} {
		err := s.eachPage(ctx, where, contextsBefore, func(rows []*taskRow) error { return s.deleteRows(rows, where, contextsBefore, now) })
		if err != nil {
			return err
		}
	}
	return nil
}

// eachPage visits the rows that a condition selects, a few at a time and the oldest first.
func (s *Store) eachPage(ctx context.Context, where string, before int64, visit func([]*taskRow) error) error {
	last := &taskRow{touched: math.MinInt64}
	for {
		var rows []*taskRow
		err := query(ctx, s.db.reader, collectTasks(&rows),
			`SELECT `+taskColumns+` FROM tasks WHERE `+where+` AND (touched, key) > ($2, $3) ORDER BY touched, key LIMIT 128`, before, last.touched, last.key)
		if err != nil || len(rows) == 0 {
			return err
		}
		if err := visit(rows); err != nil {
			return err
		}
		last = rows[len(rows)-1]
	}
}

// keepContexts gives a context row to each task that is to go before its context may.
func (s *Store) keepContexts(tasks []*taskRow, before int64) error {
	r := new(request)
	for _, t := range tasks {
		if t.touched >= before {
			r.tasks = append(r.tasks, taskWrite{row: t.asContext()})
		}
	}
	if len(r.tasks) == 0 {
		return nil
	}
	return s.keeper.do(r)
}

// deleteRows tests the condition again as it deletes, since a call may have used a row after it was read.
func (s *Store) deleteRows(rows []*taskRow, where string, before int64, now time.Time) error {
	var work, markWork []statement
	var holders []call.Key
	var agents []string
	for _, r := range rows {
		work = append(work, statement{sql: `DELETE FROM tasks WHERE ` + where + ` AND key = $2`, args: []any{before, r.key}})
		for _, holder := range slices.Compact([]call.Key{r.Memory, r.Handle}) {
			// Rows share holders, and taking the marks from one that stays would leave it with no taint.
			markWork = append(markWork, statement{
				sql:  `DELETE FROM marks WHERE holder = $1 AND NOT EXISTS (SELECT 1 FROM tasks_by_holder h WHERE h.holder = $1 AND h.owner = $2)`,
				args: []any{holder[:], r.Owner[:]},
			})
			holders = append(holders, holder)
		}
		if !slices.Contains(agents, r.Agent) {
			agents = append(agents, r.Agent)
			work = append(work, statement{
				// It changes even if the clock has gone back.
				sql: `INSERT INTO pruned AS p (agent, at) VALUES ($1, $2)
					ON CONFLICT (agent) DO UPDATE SET at = CASE WHEN excluded.at > p.at THEN excluded.at ELSE p.at + 1 END`,
				args: []any{blob(r.Agent), now.UnixMicro()},
			})
		}
	}
	return s.keeper.prune(append(work, markWork...), holders)
}

func selectPruned(agent string, at *time.Time) statement {
	return statement{sql: `SELECT at FROM pruned WHERE agent = $1`, args: []any{blob(agent)}, scan: func(row scanner) error {
		var micros int64
		err := row.Scan(&micros)
		*at = time.UnixMicro(micros)
		return err
	}}
}
