package store

import (
	"context"
	"database/sql"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// upgradeFormat1 turns a database of the first release into format 2. Documents,
// marks and audit records stay as they are. Tasks move to a new table.
func upgradeFormat1(ctx context.Context, tx *sql.Tx, dialect string) error {
	schema, err := migrations.ReadFile("migrations/format2/" + dialect + ".sql")
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, string(schema)); err != nil {
		return err
	}
	u := upgrade{ctx, tx, time.Now()}
	if err := u.moveTasks(); err != nil {
		return err
	}
	last := `DROP TABLE tasks_format1`
	if dialect == "sqlite" {
		if err := u.moveBacklog(); err != nil {
			return err
		}
		last += `; DELETE FROM backlog;
			INSERT INTO tasks_by_context SELECT context_key, owner, key FROM tasks UNION SELECT upstream_key, owner, key FROM tasks ORDER BY 1, 2, 3;
			INSERT INTO tasks_by_holder SELECT owner, memory, key FROM tasks UNION SELECT owner, handle, key FROM tasks ORDER BY 1, 2, 3`
	}
	_, err = tx.ExecContext(ctx, last)
	return err
}

type upgrade struct {
	ctx context.Context
	tx  *sql.Tx
	now time.Time
}

func (u upgrade) moveTasks() error {
	for last := int64(math.MinInt64); ; {
		var page backlogRow
		err := query(u.ctx, u.tx, func(row scanner) error {
			var t call.Task
			var owner, body []byte
			var updated int64
			if err := row.Scan(&last, &owner, &t.Context, &t.State, &t.Chain, &updated, &body); err != nil {
				return err
			}
			t.Owner = toKey(owner)
			d := decoder{rest: body}
			page.tasks = append(page.tasks, u.task(t, updated, &d))
			return d.err
		}, `SELECT key, owner, context, state, chain, updated, body FROM tasks_format1 WHERE key > $1 ORDER BY key LIMIT 1024`, last)
		if err != nil || len(page.tasks) == 0 {
			return err
		}
		if err := u.write(page); err != nil {
			return err
		}
	}
}

// task completes t from the rest of a format 1 row, which is its body.
func (u upgrade) task(t call.Task, updated int64, body *decoder) *taskRow {
	t.Agent, t.ID, t.Upstream, t.Memory, t.Handle = body.text(), body.text(), body.text(), body.key(), body.key()
	t.Updated = time.UnixMicro(updated)
	t.Ended = slices.Contains([]string{"completed", "failed", "canceled", "rejected"}, t.State)
	// Format 1 noted the time of a change of state by its own clock. It did not note
	// the last use of a row with no state, whose context may be in use to this day.
	if t.State == "" {
		return newTaskRow(t, u.now.UnixMicro())
	}
	return newTaskRow(t, updated)
}

// moveBacklog writes to the tables what a killed process had left in the backlog.
func (u upgrade) moveBacklog() error {
	for last := int64(0); ; {
		var body []byte
		if err := query(u.ctx, u.tx, into(&last, &body), `SELECT id, body FROM backlog WHERE id > $1 ORDER BY id LIMIT 1`, last); err != nil || body == nil {
			return err
		}
		changed, err := u.decodeBacklogRow(body)
		if err != nil {
			return err
		}
		if err := u.write(changed); err != nil {
			return err
		}
	}
}

// decodeBacklogRow reads a run of changes: each a letter, two numbers, and the rest behind its length.
func (u upgrade) decodeBacklogRow(body []byte) (changed backlogRow, err error) {
	for row := (decoder{rest: body}); len(row.rest) > 0; {
		head, d := row.take(17), decoder{rest: []byte(row.text())}
		if row.err != nil {
			return changed, row.err
		}
		first, second := int64(binary.BigEndian.Uint64(head[1:])), int64(binary.BigEndian.Uint64(head[9:]))
		if head[0] == 't' {
			t := call.Task{Owner: toKey([]byte(d.text())), Context: d.text(), State: d.text(), Chain: d.text()}
			changed.tasks = append(changed.tasks, u.task(t, second, &d))
		} else {
			m := markRow{holder: d.key(), name: d.text(), expires: first, count: second}
			m.value = d.rest
			changed.marks = append(changed.marks, m)
		}
		if d.err != nil {
			return changed, d.err
		}
	}
	return changed, nil
}

func (u upgrade) write(rows backlogRow) error {
	work := slices.AppendSeq(slices.Collect(upsertTasks.statements(rows.tasks)), upsertMarks.statements(rows.marks))
	return executeAll(u.ctx, u.tx, work)
}
