package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/termtext"
)

func auditShowCommand(a *app) *cobra.Command {
	var content bool
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Draw the chain of a call, chain or task as a tree",
		Long:  "Draw a chain as a tree, with the scopes that each hop shed. ID is that of a call (the Hopguard-Call header), a chain or a task.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			st, _, err := a.openLog(cmd.Context())
			if err != nil {
				return err
			}
			records, err := st.Chains(cmd.Context(), strings.TrimSpace(args[0]))
			if err != nil {
				return err
			}
			if len(records) == 0 {
				return fmt.Errorf("no call, chain or task has the id %q\nhint: 'hopguard audit list' shows the ids of calls", args[0])
			}
			if content {
				return a.showContent(cmd.Context(), st, records)
			}
			if !a.json {
				return a.drawChains(audit.Tree(records))
			}
			for _, r := range records {
				if err := a.emit(r); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&content, "content", false, "print the chain's requests that were captured, and record that you did")
	return cmd
}

// drawChains draws each chain under its id. There can be several, since a task
// may have been used in more than one.
func (a *app) drawChains(roots []*audit.Node) error {
	for i, root := range roots {
		if root.Chain != "" && (i == 0 || root.Chain != roots[i-1].Chain) {
			fmt.Fprintln(a.stdout, "chain", termtext.Safe(root.Chain))
		}
		if err := audit.Draw(a.stdout, roots[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}
