package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/termtext"
)

type auditVerifyFlags struct {
	export, jwks string
	checkpoints  []string
}

func auditVerifyCommand(a *app) *cobra.Command {
	var f auditVerifyFlags
	cmd := &cobra.Command{
		Use:   "verify [EXPORT]",
		Short: "Check that the log, or an export of it, is as it was written",
		Example: "  hopguard audit verify --checkpoint /var/log/hopguard.log\n" +
			"  hopguard audit verify audit.jsonl --jwks jwks.json",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				f.export = args[0]
			}
			report, err := a.verifyAudit(cmd.Context(), f)
			var tampered *audit.Tampered
			if errors.As(err, &tampered) {
				return a.reportTampering(err, tampered)
			} else if err != nil {
				return err
			}
			return a.reportIntact(report)
		},
	}
	cmd.Flags().StringVar(&f.jwks, "jwks", "", "trust the public keys in this `file`, as served at /.well-known/jwks.json, and not the store's")
	cmd.Flags().StringArrayVar(&f.checkpoints, "checkpoint", nil, "a `file` with checkpoints kept elsewhere, such as the process log, to find a cut tail")
	return cmd
}

func (a *app) verifyAudit(ctx context.Context, f auditVerifyFlags) (none audit.Report, err error) {
	var st *store.Store
	var jwks []byte
	if f.export == "" || f.jwks == "" {
		opened, k, err := a.openLog(ctx)
		if err != nil && f.export != "" {
			return none, fmt.Errorf("%w\nhint: to verify an export away from its store, give the public keys with --jwks FILE", err)
		} else if err != nil {
			return none, err
		}
		st, jwks = opened, k.JWKS()
	}
	if f.jwks != "" {
		jwks, err = os.ReadFile(f.jwks)
		if err != nil {
			return none, err
		}
	}
	v, err := audit.NewVerifier(bytes.TrimPrefix(jwks, []byte("\uFEFF")))
	if err != nil {
		return none, fmt.Errorf("%s: %w", f.jwks, err)
	}
	for _, path := range f.checkpoints {
		file, err := os.Open(path)
		if err != nil {
			return none, err
		}
		if err := errors.Join(v.Keep(file), file.Close()); err != nil {
			return none, fmt.Errorf("%s: %w", path, err)
		}
	}
	if f.export == "" {
		return st.Verify(ctx, v)
	}
	file, err := os.Open(f.export)
	if err != nil {
		return none, err
	}
	defer file.Close()
	return audit.VerifyExport(file, v)
}

func (a *app) reportTampering(err error, at *audit.Tampered) error {
	if !a.json {
		fmt.Fprintln(a.stdout, "FAILED:", termtext.Safe(err.Error()))
		return errFailed
	}
	if err := a.emit(struct {
		OK      bool   `json:"ok"`
		Problem string `json:"problem"`
		Writer  int64  `json:"writer,omitzero"`
		Seq     int64  `json:"seq,omitzero"`
		Call    string `json:"call,omitzero"`
	}{false, termtext.Safe(err.Error()), at.Position.Writer(), at.Position.Seq(), termtext.Safe(at.Call)}); err != nil {
		return err
	}
	return errFailed
}

func (a *app) reportIntact(r audit.Report) error {
	if a.json {
		return a.emit(struct {
			OK bool `json:"ok"`
			audit.Report
		}{true, r})
	}
	fmt.Fprintf(a.stdout, "ok: %d records (writers: %d, checkpoints: %d)\n", r.Records, r.Writers, r.Checkpoints)
	if r.Unsigned > 0 {
		fmt.Fprintf(a.stdout, "%d of them await a checkpoint, and were checked by their tags\n", r.Unsigned)
	}
	if !r.Since.IsZero() {
		fmt.Fprintf(a.stdout, "it is a part of the log, with the calls since %s\n", r.Since.Format(time.RFC3339))
	}
	if r.Pruned {
		fmt.Fprintln(a.stdout, "older records were pruned by retention")
	}
	if r.Withdrawn {
		fmt.Fprintln(a.stdout, "warning: it ends with the signature of a withdrawn key, so whoever stole that key could have written it; compare it with a checkpoint kept from before the theft, or export it again")
	}
	if r.Kept > 0 {
		fmt.Fprintf(a.stdout, "it agrees with the kept checkpoints (%d)\n", r.Kept)
	} else {
		fmt.Fprintln(a.stdout, "to find a tail that was cut off, add --checkpoint with the process log")
	}
	return nil
}
