package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/termtext"
)

func auditCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "audit", Short: "Search, verify and export the record of calls"}
	cmd.AddCommand(auditListCommand(a), auditShowCommand(a), auditVerifyCommand(a), auditExportCommand(a))
	return cmd
}

// auditFilterFlags adds the flags that select calls, and returns what reads them.
func auditFilterFlags(cmd *cobra.Command) func() (audit.Filter, error) {
	var f audit.Filter
	var since, until string
	flags := cmd.Flags()
	flags.StringVar(&f.Subject, "subject", "", "only calls for this user")
	flags.StringVar(&f.Agent, "agent", "", "only calls to this agent or server")
	flags.StringVar(&f.Tool, "tool", "", "only calls to this tool, as NAME or SERVER/NAME")
	flags.StringVar(&f.Caller, "caller", "", "only calls from this agent; - for those from none")
	would := flags.Bool("would", false, "only observed calls that enforcing would have refused or held")
	draft := flags.Bool("draft", false, "only calls that draft_policies would have decided otherwise")
	flags.StringVar(&f.Decision, "decision", "", "only allow, deny or hold")
	flags.StringVar(&f.Reason, "reason", "", "only this reason, such as policy_denied")
	flags.StringVar(&f.Task, "task", "", "only calls about this task")
	flags.StringVar(&f.Chain, "chain", "", "only calls of this chain")
	flags.StringVar(&since, "since", "", "from this `time`: an age (90m, 7d), a date or an RFC 3339 time")
	flags.StringVar(&until, "until", "", "before this `time`")
	flags.IntVar(&f.Last, "last", 0, "only the newest `N`; 0 for all")
	return func() (_ audit.Filter, err error) {
		if !slices.Contains([]string{"", audit.Allow, audit.Deny, audit.Hold}, f.Decision) {
			return f, usageError("--decision is allow, deny or hold, not %q", f.Decision)
		}
		if f.Reason != "" && !slices.Contains(audit.Reasons, f.Reason) {
			return f, usageError("--reason is one of %s; not %q", strings.Join(audit.Reasons, ", "), f.Reason)
		}
		if *would {
			f.Would = audit.Any
		}
		if *draft {
			f.Draft = audit.Any
		}
		if f.Last < 0 {
			return f, usageError("--last cannot be negative")
		}
		// A tool's own name may have a slash, so with --agent the name is taken as it is, less that server's.
		if server, tool := config.SplitRef(f.Tool); tool != "" && (f.Agent == "" || f.Agent == server) {
			f.Agent, f.Tool = server, tool
		}
		f.Since, err = parseMoment("--since", since)
		if err == nil {
			f.Until, err = parseMoment("--until", until)
		}
		return f, err
	}
}

// parseMoment reads an age, a date in UTC or an RFC 3339 time. "" is the zero time.
func parseMoment(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := config.ParseDuration(text); err == nil {
		return time.Now().Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, usageError("%s %q is not an age such as 90m or 7d, a date such as 2027-01-31, or an RFC 3339 time", flag, text)
}

// tableRows is how many calls the table has, unless --last says otherwise.
const tableRows = 100

func auditListCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List calls, oldest first",
		Long:  fmt.Sprintf("List calls, oldest first. The table has the newest %d that match; --json has all.", tableRows),
		Example: "  hopguard audit list --decision deny --since 24h\n" +
			"  hopguard audit list --agent payments --follow\n" +
			"  hopguard audit list --json --cursor siem.cursor >> calls.jsonl",
		Args: cobra.NoArgs,
	}
	filter := auditFilterFlags(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing calls as they end")
	cursor := cmd.Flags().String("cursor", "", "with --json, print only the calls that have ended since the last run with this `file`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f, err := filter()
		switch {
		case err != nil:
			return err
		case cmd.Flags().Changed("cursor") && *cursor == "":
			return usageError("--cursor needs the name of a file")
		case *cursor != "" && (!a.json || f.Last > 0):
			return usageError("--cursor gives every call, for a program to read: add --json, and leave out --last")
		}
		st, _, err := a.openLog(cmd.Context())
		if err != nil {
			return err
		}
		capped := !a.json && !cmd.Flags().Changed("last")
		if capped {
			f.Last = tableRows
		}
		switch {
		case *cursor != "":
			err = a.listFromCursor(cmd.Context(), st, f, *cursor, *follow)
		case *follow:
			err = a.followCalls(cmd.Context(), st, f)
		default:
			return a.listCalls(cmd.Context(), st, f, capped)
		}
		if *follow && errors.Is(cmd.Context().Err(), context.Canceled) {
			return nil
		}
		return err
	}
	return cmd
}

func (a *app) listCalls(ctx context.Context, st *store.Store, f audit.Filter, capped bool) error {
	out := a.callPrinter()
	err := out.printAll(st.Calls(ctx, f))
	switch {
	case err != nil || a.json:
	case out.rows == 0:
		fmt.Fprintln(a.stderr, "no calls found")
	case capped && out.rows == tableRows:
		fmt.Fprintf(a.stderr, "these are the newest %d; --last 0 lists all\n", tableRows)
	}
	return err
}

func (a *app) followCalls(ctx context.Context, st *store.Store, f audit.Filter) error {
	out := a.callPrinter()
	feed := &store.Feed{Filter: f, Cursor: store.Cursor{}, Give: out.print, Pause: out.flush}
	if err := st.GivePast(ctx, feed); err != nil {
		return err
	}
	return st.Follow(ctx, feed)
}

// A callPrinter prints records as a table or as JSON Lines.
type callPrinter struct {
	out   *bufio.Writer
	json  *jsontext.Encoder
	table *tabwriter.Writer
	rows  int
}

func (a *app) callPrinter() *callPrinter {
	p := &callPrinter{out: bufio.NewWriterSize(a.stdout, 64<<10)}
	p.table = tabwriter.NewWriter(p.out, 10, 0, 2, ' ', 0)
	if a.json {
		p.json = jsontext.NewEncoder(p.out)
	}
	return p
}

func (p *callPrinter) print(r *audit.Record) error {
	p.rows++
	if p.json != nil {
		return json.MarshalEncode(p.json, r)
	}
	if p.rows == 1 {
		fmt.Fprintln(p.table, "TIME\tCALL\tSUBJECT\tCALLER\tAGENT\tOPERATION\tDECISION\tOUTCOME")
	}
	cells := []string{r.Time.Format(time.RFC3339), r.Call, r.Subject, r.Caller, r.Target(), r.Operation, r.Decisions(), r.Outcome()}
	for i, cell := range cells {
		cells[i] = termtext.Safe(cmp.Or(cell, "-"))
	}
	_, err := fmt.Fprintln(p.table, strings.Join(cells, "\t"))
	if err == nil && p.rows%1000 == 0 { // the table keeps rows in memory until it is flushed
		err = p.flush()
	}
	return err
}

func (p *callPrinter) printAll(calls iter.Seq2[*audit.Record, error]) error {
	for r, err := range calls {
		if err == nil {
			err = p.print(r)
		}
		if err != nil {
			return errors.Join(err, p.flush())
		}
	}
	return p.flush()
}

func (p *callPrinter) flush() error { return errors.Join(p.table.Flush(), p.out.Flush()) }
