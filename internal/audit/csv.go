package audit

import (
	"bufio"
	"encoding/csv"
	"io"
	"iter"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/termtext"
)

// WriteCSV writes a header and one row for each call. Lists are joined by spaces.
func WriteCSV(w io.Writer, calls iter.Seq2[*Record, error]) error {
	out := csv.NewWriter(bufio.NewWriterSize(w, 64<<10)) // which it adopts, and flushes
	row := make([]string, len(fieldsAsDeclared))
	for i, f := range fieldsAsDeclared {
		row[i] = f.name
	}
	if err := out.Write(row); err != nil {
		return err
	}
	for r, err := range calls {
		if err != nil {
			return err
		}
		for i, f := range fieldsAsDeclared {
			row[i] = inert(f.cell(reflect.ValueOf(r).Elem().Field(f.index)))
		}
		if err := out.Write(row); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

// cell spells a member of Record.
func (f field) cell(v reflect.Value) string {
	switch f.shape {
	case textShape:
		return v.String()
	case listShape:
		list, _ := reflect.TypeAssert[[]string](v)
		return strings.Join(list, " ")
	case jsonShape:
		return string(v.Bytes())
	case timeShape:
		t, _ := reflect.TypeAssert[time.Time](v)
		return t.Format(time.RFC3339Nano)
	case intShape:
		return strconv.FormatInt(v.Int(), 10)
	case floatShape:
		return strconv.FormatFloat(v.Float(), 'f', -1, 64)
	}
	return strconv.FormatBool(v.Bool())
}

// inert keeps a spreadsheet from running a cell that a caller or an agent
// chose as a formula. Where the list separator is ";", a cell starts there too.
func inert(cell string) string {
	if plain(cell) {
		return cell
	}
	var b strings.Builder
	for piece := range strings.SplitAfterSeq(termtext.Safe(cell), ";") {
		if s := strings.TrimLeft(piece, ` "`); s != "" && strings.IndexByte("=+-@", s[0]) >= 0 {
			b.WriteByte('\'')
		}
		b.WriteString(piece)
	}
	return b.String()
}

// plain passes most cells without a copy: printable ASCII with no ";" that
// starts with a digit or a letter.
func plain(cell string) bool {
	for i := range len(cell) {
		if c := cell[i]; c < ' ' || c > '~' || c == ';' {
			return false
		}
	}
	return cell == "" || cell[0] >= 'A' || cell[0] >= '0' && cell[0] <= '9'
}
