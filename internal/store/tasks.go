package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hopguard/hopguard/internal/call"
)

// A taskRow is a row of the table tasks. It is never changed once shared.
//
// A context is known by any of its rows, so a call that makes a task in a new
// context stores one row. A row with no ID is a context row.
type taskRow struct {
	call.Task
	key int64
	// These are hashes of the context's id, as the owner and as the agent see it.
	contextKey, upstreamKey int64
	// touched is when the row was last committed, by the store's own clock. Retention goes by it.
	touched int64
	// issued says that the agent gave the context to this owner, so no other may start a row in it.
	issued bool
	// void says that the row is nobody's. It stays, so that its id does not count as a new one.
	void bool
}

// rowKey is short to keep the indexes small. Should two tasks ever share one,
// the later is taken for the earlier when it is committed, and is never found.
func rowKey(scope, id string) int64 {
	sum := sha256.Sum256(append(protowire.AppendString(make([]byte, 0, 128), scope), id...))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}

// contextRowKey is negative, so that a context row sorts before the context's tasks.
func contextRowKey(owner call.Key, context string) int64 { return ^rowKey(string(owner[:]), context) }

func hashContext(id string) int64 { return rowKey("", id) }

func newTaskRow(t call.Task, touched int64) *taskRow {
	// A row can stay in memory for a minute, and must not keep the reply that its strings were cut from.
	for _, s := range [...]*string{&t.ID, &t.Context, &t.Upstream, &t.Chain, &t.State} {
		*s = strings.Clone(*s)
	}
	t.Updated, t.Ended = time.UnixMicro(t.Updated.UnixMicro()), t.Ended && t.State != ""
	r := &taskRow{Task: t, key: rowKey(t.Agent, t.ID), contextKey: hashContext(t.Context), touched: touched}
	if t.ID == "" {
		r.key = contextRowKey(t.Owner, t.Context)
	}
	r.upstreamKey = r.contextKey
	if t.Upstream != "" {
		r.upstreamKey = hashContext(t.Upstream)
	}
	// Tasks that name no context do not share one.
	r.NewContext = t.NewContext && cmp.Or(t.Upstream, t.Context) != ""
	r.issued = r.NewContext
	return r
}

// over reports whether the task has ended, or was only named by a plain message.
func (r *taskRow) over() bool { return r.Ended || r.State == "" }

// task is what callers are told of r.
func (r *taskRow) task() call.Task {
	if r.void {
		return call.Task{Agent: r.Agent, ID: r.ID}
	}
	t := r.Task
	t.Claim, t.NewContext = call.Keep, false
	return t
}

const taskColumns = `key, agent, id, owner, context, upstream, context_key, upstream_key, memory, handle, chain, state, ended, updated, touched, issued, void`

// appendValues goes in the order of taskColumns.
func (r *taskRow) appendValues(args []any) []any {
	return append(args,
		r.key, blob(r.Agent), blob(r.ID), r.Owner[:], blob(r.Context), blob(r.Upstream), r.contextKey, r.upstreamKey, r.Memory[:], r.Handle[:],
		blob(r.Chain), blob(r.State), toBit(r.Ended), r.Updated.UnixMicro(), r.touched, toBit(r.issued), toBit(r.void))
}

// scanTask reads taskColumns, and any columns after them into more.
func scanTask(row scanner, more ...any) (*taskRow, error) {
	r := new(taskRow)
	var agent, id, owner, context, upstream, memory, handle, chain, state []byte
	var ended, updated, issued, void int64
	err := row.Scan(append([]any{
		&r.key, &agent, &id, &owner, &context, &upstream, &r.contextKey, &r.upstreamKey, &memory, &handle,
		&chain, &state, &ended, &updated, &r.touched, &issued, &void,
	}, more...)...)
	r.Task = call.Task{
		Agent: string(agent), ID: string(id), Owner: toKey(owner), Context: string(context), Upstream: string(upstream), Memory: toKey(memory), Handle: toKey(handle),
		Chain: string(chain), State: string(state), Ended: ended != 0, Updated: time.UnixMicro(updated),
	}
	r.issued, r.void = issued != 0, void != 0
	return r, err
}

// collectTasks scans rows of taskColumns onto the end of a list.
func collectTasks(list *[]*taskRow) func(scanner) error {
	return func(row scanner) error {
		r, err := scanTask(row)
		*list = append(*list, r)
		return err
	}
}

func toBit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

func toKey(b []byte) (k call.Key) {
	copy(k[:], b)
	return k
}

// upsertTasks writes rows over those of the same keys.
var upsertTasks = func() insert[*taskRow] {
	_, columns, _ := strings.Cut(taskColumns, ", ") // all but the key
	return insert[*taskRow]{
		head:   `INSERT INTO tasks (` + taskColumns + `)`,
		tail:   `ON CONFLICT (key) DO UPDATE SET (` + columns + `) = (excluded.` + strings.ReplaceAll(columns, ", ", ", excluded.") + `)`,
		values: (*taskRow).appendValues,
	}
}()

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
//
// Retention may delete a listed task at any moment. To read its marks, name it in a Lookup.
func (s *Store) ListTasks(ctx context.Context, f TaskFilter) (tasks []call.Task, next string, total int, err error) {
	lastUpdated, lastKey, err := readPageToken(f.Page)
	if err != nil {
		return nil, "", 0, err
	}
	if err := s.keeper.flush(); err != nil {
		return nil, "", 0, err
	}
	size := cmp.Or(max(f.Size, 0), 50)
	matching, args := f.sql(s.backlog != nil)
	var rows []*taskRow
	ctx, cancel := context.WithTimeout(ctx, 6*timeout)
	defer cancel()
	err = s.db.snapshot(ctx, func(tx querier) error {
		if err := query(ctx, tx, into(&total), `SELECT count(*) FROM tasks WHERE `+matching, args...); err != nil {
			return err
		}
		onPage := matching + ` AND (updated, key) < (` + args.add(lastUpdated) + `, ` + args.add(lastKey) + `)`
		return query(ctx, tx, collectTasks(&rows), `SELECT `+taskColumns+` FROM tasks WHERE `+onPage+` ORDER BY updated DESC, key DESC LIMIT `+strconv.Itoa(size+1), args...)
	})
	if err != nil {
		return nil, "", 0, err
	}
	if len(rows) > size {
		rows, next = rows[:size], pageToken(rows[size-1])
	}
	for _, r := range rows {
		tasks = append(tasks, r.task())
	}
	return tasks, next, total, nil
}

func (f TaskFilter) sql(onSQLite bool) (where string, args parameters) {
	where = `owner = ` + args.add(f.Owner[:]) + ` AND key >= 0 AND void <> 1 AND length(state) > 0`
	// SQLite has tables in place of indexes, and must be told to use them.
	index := `SELECT task FROM tasks_by_holder h WHERE h.owner = $1`
	if f.Context != "" {
		hash := args.add(hashContext(f.Context))
		where += ` AND context_key = ` + hash + ` AND context = ` + args.add(blob(f.Context))
		index = `SELECT task FROM tasks_by_context c WHERE c.owner = $1 AND c.context = ` + hash
	}
	if onSQLite {
		where += ` AND key IN (` + index + `)`
	}
	if f.State != "" {
		where += ` AND state = ` + args.add(blob(f.State))
	}
	if !f.After.IsZero() {
		where += ` AND updated >= ` + args.add(f.After.UnixMicro())
	}
	if f.Unended {
		where += ` AND ended = 0`
	}
	return where, args
}

// pageToken names the last row of a page.
func pageToken(last *taskRow) string {
	b := binary.BigEndian.AppendUint64(nil, uint64(last.Updated.UnixMicro()))
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64(b, uint64(last.key)))
}

func readPageToken(token string) (updated, key int64, err error) {
	if token == "" {
		return math.MaxInt64, math.MaxInt64, nil
	}
	b, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || len(b) != 16 {
		return 0, 0, ErrBadPage
	}
	return int64(binary.BigEndian.Uint64(b)), int64(binary.BigEndian.Uint64(b[8:])), nil
}
