package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/mandate"
	"github.com/hopguard/hopguard/internal/termtext"
)

func mandateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "mandate", Short: "Verify an AP2 mandate"}
	cmd.AddCommand(mandateVerifyCommand(a))
	return cmd
}

type mandateFlags struct {
	jwks, merchants, subject, at string
	audiences                    []string
}

func mandateVerifyCommand(a *app) *cobra.Command {
	var f mandateFlags
	cmd := &cobra.Command{
		Use:   "verify FILE",
		Short: "Check a mandate's signatures, user, audience, time and constraints",
		Long: `Check a mandate's signatures, user, audience, time and constraints, and exit with
status 1 if one fails. The keys and audiences are the configuration's, unless --jwks
is given. It does not open the store, so it neither counts nor charges a use.`,
		Example: "  hopguard mandate verify payment.sdjwt --subject orla\n" +
			"  hopguard mandate verify payment.sdjwt --jwks orla.jwks --audience credential-provider",
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return a.verifyMandate(args[0], f) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.jwks, "jwks", "", "`file` of the user's keys, in place of a configuration")
	flags.StringVar(&f.merchants, "merchants", "", "`file` of the keys that sign checkouts")
	flags.StringVar(&f.subject, "subject", "", "the `user` whose mandate it must be")
	flags.StringArrayVar(&f.audiences, "audience", nil, "the `name` of the party that it must be for")
	flags.StringVar(&f.at, "at", "", "judge it as of this `time`: an age (90m, 7d), a date or an RFC 3339 time")
	return cmd
}

func (a *app) verifyMandate(path string, f mandateFlags) error {
	at, err := parseMoment("--at", f.at)
	if err != nil {
		return err
	}
	trust, audiences, err := a.mandateTrust(f)
	if err != nil {
		return err
	}
	text, err := readMandate(path)
	if err != nil {
		return err
	}
	expect := mandate.Expect{User: mandate.User{ID: f.subject}, AnyUser: true, Audiences: audiences, Now: cmp.Or(at, time.Now())}
	m, results := trust.Explain(text, expect)
	failed := slices.ContainsFunc(results, func(r mandate.Result) bool { return r.Status == mandate.Failed })
	if !failed {
		results = append(results, mandate.Result{Check: "uses", Status: mandate.Skipped, Detail: "only the proxy counts them; its records name this mandate as " + m.Hash})
	}
	table := tabwriter.NewWriter(a.stdout, 6, 0, 2, ' ', 0)
	for _, r := range results {
		if !a.json {
			fmt.Fprintf(table, "%s\t%s\t%s\n", r.Status, r.Check, termtext.Safe(r.Detail))
		} else if err := a.emit(r); err != nil {
			return err
		}
	}
	if err := table.Flush(); err != nil || !failed {
		return err
	}
	return errFailed
}

// mandateTrust returns the keys and the audiences that a mandate is judged by.
func (a *app) mandateTrust(f mandateFlags) (trust mandate.Trust, audiences []string, err error) {
	if f.jwks != "" {
		keys, err := config.ReadMandateKeys(f.jwks)
		if err != nil {
			return trust, nil, err
		}
		trust.Roots = []mandate.Root{{Keys: keys, User: mandate.User{ID: f.subject}, Anyone: f.subject == ""}}
	} else {
		cfg, err := a.config()
		if err != nil {
			return trust, nil, fmt.Errorf("%w\nhint: with no configuration, give the user's keys as --jwks", err)
		}
		trust, audiences = cfg.Mandates.Trust, cfg.MandateAudiences()
	}
	if len(trust.Roots) == 0 {
		return trust, nil, errors.New("the configuration has no mandates.roots\nhint: add them, or give the user's keys as --jwks")
	}
	if f.audiences != nil {
		audiences = f.audiences
	}
	if f.merchants != "" {
		trust.Merchants, err = config.ReadMandateKeys(f.merchants)
	}
	return trust, audiences, err
}

// readMandate reads little more than a mandate may have, so that a huge file is refused without being read whole.
func readMandate(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, 2*mandate.MaxSize))
	// A mandate has no white space, so any that an editor has added or wrapped it with can go.
	return strings.Join(strings.Fields(strings.TrimPrefix(string(raw), "\ufeff")), ""), err
}
