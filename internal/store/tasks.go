package store

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"strconv"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
)

// A taskRow is a Task as stored. It is never changed once shared.
type taskRow struct {
	key            int64
	owner, context string
	state, chain   string
	updated        int64
	body           string // the fields that are neither searched nor changed
	backlog        int64  // in memory: the backlog row that has it
}

// rowKey is short to keep the index small. Should two tasks ever share one,
// the later is refused as foreign or is not found; it never gets the other's row.
func rowKey[T string | []byte](scope T, id string) int64 {
	var buf [128]byte
	sum := sha256.Sum256(append(audit.AppendField(buf[:0], scope), id...))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}

func newTaskRow(t *call.Task) *taskRow {
	r := &taskRow{key: rowKey(t.Agent, t.ID), updated: t.Updated.UnixMicro()}
	if t.ID == "" {
		r.key = ^rowKey(t.Owner[:], t.Context) // negative: not a task
	}
	// One copy, so that the row holds on to none of the call's buffers.
	var buf [256]byte
	b := audit.AppendField(buf[:0], t.Owner[:])
	for _, s := range [...]string{t.Context, t.State, t.Chain, t.Agent, t.ID, t.Upstream} {
		b = audit.AppendField(b, s)
	}
	r.cut(string(append(append(b, t.Memory[:]...), t.Handle[:]...)))
	return r
}

// cut takes r's strings from an encoding of them.
func (r *taskRow) cut(s string) {
	for _, field := range [...]*string{&r.owner, &r.context, &r.state, &r.chain} {
		*field, s, _ = audit.CutField(s)
	}
	r.body = s
}

func (r *taskRow) task() call.Task {
	t := call.Task{Context: r.context, State: r.state, Chain: r.chain, Updated: time.UnixMicro(r.updated)}
	rest := r.body
	for _, field := range [...]*string{&t.Agent, &t.ID, &t.Upstream} {
		*field, rest, _ = audit.CutField(rest)
	}
	copy(t.Owner[:], r.owner)
	copy(t.Handle[:], rest[copy(t.Memory[:], rest):])
	return t
}

// place sorts the rows of one owner together, and those of a context within them.
func place(owner, context string) int64 {
	return int64(binary.BigEndian.Uint32([]byte(owner)))<<32 | int64(crc32.ChecksumIEEE([]byte(context)))
}

func (r *taskRow) ended() int64 {
	switch r.state {
	case "completed", "failed", "canceled", "rejected":
		return 1
	}
	return 0
}

// merge is what upsert does to a row of the same owner, for rows in memory.
func (r taskRow) merge(change *taskRow) *taskRow {
	if r.ended() == 0 && change.state != "" {
		r.state, r.updated = change.state, change.updated
	}
	if change.chain != "" {
		r.chain = change.chain
	}
	return &r
}

// upsert affects no row if the task is another owner's.
func (r *taskRow) upsert() statement {
	return statement{
		sql: `INSERT INTO tasks AS t (key, owner, context, state, ended, updated, chain, body) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
			ON CONFLICT (key) DO UPDATE SET
				state   = CASE WHEN t.ended = 0 AND length(excluded.state) > 0 THEN excluded.state ELSE t.state END,
				updated = CASE WHEN t.ended = 0 AND length(excluded.state) > 0 THEN excluded.updated ELSE t.updated END,
				ended   = CASE WHEN t.ended = 0 THEN excluded.ended ELSE 1 END,
				chain   = CASE WHEN length(excluded.chain) > 0 THEN excluded.chain ELSE t.chain END
			WHERE t.owner = excluded.owner`,
		args: []any{r.key, blob(r.owner), blob(r.context), blob(r.state), r.ended(), r.updated, blob(r.chain), blob(r.body)},
	}
}

// An ownership is a row of the table `owned`. It is only a hint: each query
// checks the task's own owner and context.
type ownership struct{ place, task int64 }

func (r *taskRow) ownership() ownership { return ownership{place(r.owner, r.context), r.key} }

func (o ownership) insert() statement {
	return statement{sql: `INSERT INTO owned (place, task) VALUES ($1, $2) ON CONFLICT DO NOTHING`, args: []any{o.place, o.task}}
}

const taskColumns = `t.key, t.owner, t.context, t.state, t.updated, t.chain, t.body`

func scanTask(found func(*taskRow)) func(scanner) error {
	return func(row scanner) error {
		var r taskRow
		var owner, context, state, chain, body []byte
		if err := row.Scan(&r.key, &owner, &context, &state, &r.updated, &chain, &body); err != nil {
			return err
		}
		r.owner, r.context, r.state, r.chain, r.body = string(owner), string(context), string(state), string(chain), string(body)
		found(&r)
		return nil
	}
}

func selectTask(key int64, scan func(scanner) error) statement {
	return statement{sql: `SELECT ` + taskColumns + ` FROM tasks t WHERE key = $1`, args: []any{key}, scan: scan}
}

const inContext = `owned o JOIN tasks t ON t.key = o.task WHERE o.place = $1 AND t.owner = $2 AND t.context = $3 LIMIT 1`

func (r *request) selectContext() statement {
	owner := string(r.query.Owner[:])
	return statement{
		sql:  `SELECT ` + taskColumns + ` FROM ` + inContext,
		args: []any{place(owner, r.query.Context), blob(owner), blob(r.query.Context)},
		scan: scanTask(r.foundContext),
	}
}

func (r *request) foundContext(row *taskRow) { r.found.Context = new(row.task()) }

func (r *request) foundTask(id string) func(*taskRow) {
	return func(row *taskRow) {
		if t := row.task(); t.Agent == r.query.Agent && t.ID == id {
			r.found.Tasks = append(r.found.Tasks, t)
		}
	}
}

// A TaskFilter selects a page of one owner's tasks.
type TaskFilter struct {
	Owner          call.Key
	Context, State string
	After          time.Time // updated at or after
	Unended        bool      // only those that have not ended
	Size           int       // default 50
	Page           string
}

// ListTasks returns a page of tasks, the last updated first, the token of the
// next page, and the number on all pages. An id with no State, seen only on a
// plain message, is not listed. The error may be ErrBadPage.
func (s *Store) ListTasks(ctx context.Context, f TaskFilter) (tasks []call.Task, next string, total int, err error) {
	last := taskRow{updated: math.MaxInt64}
	if f.Page != "" {
		page, err := base64.RawURLEncoding.DecodeString(f.Page)
		if err != nil || len(page) != 16 {
			return nil, "", 0, ErrBadPage
		}
		last.updated, last.key = int64(binary.BigEndian.Uint64(page)), int64(binary.BigEndian.Uint64(page[8:]))
	}
	if f.Size <= 0 {
		f.Size = 50
	}
	owner := string(f.Owner[:])
	if s.memory != nil {
		if err := s.queue.do(&request{indexOwner: owner}); err != nil {
			return nil, "", 0, err
		}
	}
	low := place(owner, f.Context)
	high := low
	if f.Context == "" {
		low, high = low&^math.MaxUint32, low|math.MaxUint32
	}
	const matching = ` FROM tasks t WHERE key IN (SELECT task FROM owned WHERE place BETWEEN $1 AND $2 AND task >= 0)
		AND owner = $3 AND (context = $4 OR length($4) = 0) AND (state = $5 OR length($5) = 0) AND length(state) > 0 AND updated >= $6`
	args := []any{low, high, blob(owner), blob(f.Context), blob(f.State), f.After.UnixMicro()}
	ctx, cancel := context.WithTimeout(ctx, 6*timeout)
	defer cancel()
	err = s.db.snapshot(ctx, func(tx querier) error {
		if err := query(ctx, tx, into(&total), `SELECT count(*)`+matching, args...); err != nil {
			return err
		}
		return query(ctx, tx, scanTask(func(r *taskRow) {
			if len(tasks) < f.Size {
				tasks, last = append(tasks, r.task()), *r
				return
			}
			page := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(last.updated)), uint64(last.key))
			next = base64.RawURLEncoding.EncodeToString(page)
		}), `SELECT `+taskColumns+matching+` AND (updated, key) < ($7, $8) ORDER BY updated DESC, key DESC LIMIT `+strconv.Itoa(f.Size+1),
			append(args, last.updated, last.key)...)
	})
	return tasks, next, total, err
}
