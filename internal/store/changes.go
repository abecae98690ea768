package store

import (
	"errors"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hopguard/hopguard/internal/call"
)

// changes are rows of tasks and marks that are newer than their tables. The zero value has none.
type changes struct {
	tasks map[int64]*taskRow
	// byContext lists keys of tasks as tasks_by_context does, and also keys that no longer belong.
	byContext map[int64][]int64
	marks     map[call.Key]markSet
	bytes     int // roughly, of memory
}

// These are about what a row takes in memory, besides its strings.
const (
	taskOverhead = 400
	markOverhead = 150
)

func (m markRow) size() int { return markOverhead + len(m.name) + len(m.value) }

func (c *changes) putTask(r *taskRow) {
	if c.tasks == nil {
		c.tasks, c.byContext = map[int64]*taskRow{}, map[int64][]int64{}
	}
	if old := c.tasks[r.key]; old == nil || old.void || old.contextKey != r.contextKey || old.upstreamKey != r.upstreamKey {
		for _, context := range r.contextKeys() {
			c.byContext[context] = append(c.byContext[context], r.key)
		}
	}
	c.tasks[r.key] = r
	c.bytes += taskOverhead + len(r.ID) + len(r.Context) + len(r.Upstream) + len(r.State)
}

func (c *changes) putMark(m markRow) {
	if c.marks == nil {
		c.marks = map[call.Key]markSet{}
	}
	c.marks[m.holder] = c.marks[m.holder].with(m)
	c.bytes += m.size()
}

// A backlogRow is what one commit changed. Applying it twice does no harm.
type backlogRow struct {
	tasks []*taskRow
	marks []markRow
}

// encode appends the number of tasks, the tasks, and then the marks.
func (b backlogRow) encode(out []byte) []byte {
	out = protowire.AppendVarint(out, uint64(len(b.tasks)))
	for _, r := range b.tasks {
		for _, s := range [...]string{r.Agent, r.ID, r.Context, r.Upstream, r.Chain, r.State} {
			out = protowire.AppendString(out, s)
		}
		out = append(append(append(out, r.Owner[:]...), r.Memory[:]...), r.Handle[:]...)
		for _, n := range [...]int64{toBit(r.Ended), r.Updated.UnixMicro(), r.touched, toBit(r.issued), toBit(r.void)} {
			out = protowire.AppendVarint(out, uint64(n))
		}
	}
	for _, m := range b.marks {
		out = protowire.AppendBytes(protowire.AppendString(append(out, m.holder[:]...), m.name), m.value)
		out = protowire.AppendVarint(protowire.AppendVarint(out, uint64(m.expires)), uint64(m.count))
	}
	return out
}

func decodeBacklogRow(body []byte) (b backlogRow, err error) {
	d := decoder{rest: body}
	for n := d.varint(); n > 0 && d.err == nil; n-- {
		r := newTaskRow(call.Task{
			Agent: d.text(), ID: d.text(), Context: d.text(), Upstream: d.text(), Chain: d.text(), State: d.text(),
			Owner: d.key(), Memory: d.key(), Handle: d.key(), Ended: d.varint() != 0, Updated: time.UnixMicro(d.varint()),
		}, d.varint())
		r.issued, r.void = d.varint() != 0, d.varint() != 0
		b.tasks = append(b.tasks, r)
	}
	for len(d.rest) > 0 {
		b.marks = append(b.marks, markRow{holder: d.key(), name: d.text(), value: []byte(d.text()), expires: d.varint(), count: d.varint()})
	}
	return b, d.err
}

var errDamaged = errors.New("a stored task or mark is damaged\nhint: restore the database from a backup")

// A decoder reads values in turn. Once it runs short it has an error, and reads zeros.
type decoder struct {
	rest []byte
	err  error
}

// take returns the next n bytes. protowire gives a negative n for a bad value.
func (d *decoder) take(n int) []byte {
	if n < 0 || n > len(d.rest) {
		d.rest, d.err = nil, errDamaged
		return nil
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) key() call.Key { return toKey(d.take(len(call.Key{}))) }

func (d *decoder) text() string {
	s, n := protowire.ConsumeString(d.rest)
	d.take(n)
	return s
}

func (d *decoder) varint() int64 {
	v, n := protowire.ConsumeVarint(d.rest)
	d.take(n)
	return int64(v)
}
