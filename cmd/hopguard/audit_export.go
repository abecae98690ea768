package main

import (
	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/audit"
)

func auditExportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write the log as JSON Lines that can be verified, or as CSV",
		Long: "Write the log to standard output. JSON Lines has every record with its hash, and the signed checkpoints,\n" +
			"so that 'hopguard audit verify FILE' can check it, also with --since. CSV has one row for each call, and takes every filter.",
		Example: "  hopguard audit export > audit.jsonl\n" +
			"  hopguard audit export --format csv --since 30d > calls.csv",
		Args: cobra.NoArgs,
	}
	filter := auditFilterFlags(cmd)
	format := cmd.Flags().String("format", "jsonl", "jsonl or csv")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f, err := filter()
		switch {
		case err != nil:
			return err
		case *format != "jsonl" && *format != "csv":
			return usageError("--format is jsonl or csv, not %q", *format)
		case *format == "jsonl" && f != audit.Filter{Since: f.Since}:
			return usageError("an export with any filter but --since could not be verified; use --format csv, or 'hopguard audit list --json'")
		}
		st, _, err := a.openLog(cmd.Context())
		if err != nil {
			return err
		}
		if *format == "csv" {
			return audit.WriteCSV(a.stdout, st.Calls(cmd.Context(), f))
		}
		if !f.Since.IsZero() {
			return st.ExportSince(cmd.Context(), a.stdout, f.Since)
		}
		return st.Export(cmd.Context(), a.stdout)
	}
	return cmd
}
