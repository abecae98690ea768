package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol"
	"github.com/hopguard/hopguard/internal/termtext"
	"github.com/hopguard/hopguard/policies"
	"github.com/hopguard/hopguard/policy"
)

func policyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "policy", Short: "Test, try and replay Rego policies"}
	cmd.AddCommand(&cobra.Command{
		Use:   "test [DIR]",
		Short: "Check a policy and run its Rego tests, with coverage",
		Long:  "Check a policy and run its Rego tests, with coverage. DIR defaults to the configured policies.",
		Args:  cobra.MaximumNArgs(1),
		RunE:  func(cmd *cobra.Command, args []string) error { return a.testPolicy(cmd.Context(), args) },
	}, evalCommand(a), replayCommand(a), &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of a policy's input",
		Example: "  hopguard policy schema > input.schema.json\n  opa check --schema input.schema.json policies",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprint(a.stdout, policies.Schema)
			return err
		},
	})
	return cmd
}

func (a *app) testPolicy(ctx context.Context, args []string) error {
	if len(args) == 0 {
		cfg, err := a.config()
		if err != nil {
			return err
		}
		if cfg.Policies == "" {
			return usageError("the configuration has no `policies`; name a folder")
		}
		args = []string{cfg.Policies}
	}
	report, err := policy.Test(ctx, args[0])
	if err != nil {
		return err
	}
	if a.json {
		err = a.emit(report)
	} else {
		a.printTests(report)
	}
	switch {
	case len(report.Tests) == 0:
		return fmt.Errorf("%s has no tests\nhint: add rules named test_..., in a file such as policy_test.rego", args[0])
	case report.Count("fail") > 0:
		return errFailed
	}
	return err
}

func (a *app) printTests(report *policy.TestReport) {
	for _, t := range report.Tests {
		fmt.Fprintf(a.stdout, "%s  %s:%d  %s\n", strings.ToUpper(t.Outcome), t.File, t.Line, t.Name)
		for line := range strings.Lines(t.Output) {
			fmt.Fprintln(a.stdout, "     ", termtext.Safe(strings.TrimSuffix(line, "\n")))
		}
	}
	fmt.Fprintf(a.stdout, "%d passed, %d failed, %d skipped\n", report.Count("pass"), report.Count("fail"), report.Count("skip"))
	for _, c := range report.Coverage {
		fmt.Fprintf(a.stdout, "coverage  %s  %.0f%%", c.File, c.Percent)
		if len(c.NotCovered) > 0 {
			fmt.Fprintf(a.stdout, "  not covered: lines %s", strings.Trim(fmt.Sprint(c.NotCovered), "[]"))
		}
		fmt.Fprintln(a.stdout)
	}
}

func evalCommand(a *app) *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "eval INPUT.json",
		Short: "Give the decision on one input, and the rules that fired",
		Long: `Give the decision on one input, and the rules that fired. A field that the input
leaves out is empty; the operation defaults to SendMessage, or to tools/call if
the input names a tool. With --policies and no configuration file, the caller may call any agent.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.evalPolicy(cmd.Context(), args[0], dir) },
	}
	cmd.Flags().StringVar(&dir, "policies", "", "a `folder` or bundle, in place of the configured one")
	return cmd
}

func (a *app) evalPolicy(ctx context.Context, file, dir string) error {
	raw, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	in, err := policy.ParseInput(raw)
	if err != nil {
		return fmt.Errorf("%s: %w\nhint: 'hopguard policy schema' lists the fields", file, err)
	}
	in.Effect = cmp.Or(in.Effect, protocol.Effect(in.Protocol, in.Operation))
	options := protocol.PolicyOptions(&config.Config{Agents: map[string]*config.Agent{in.Caller: {MayCall: []string{"*"}}}})
	if _, err := os.Stat(cmp.Or(a.configFile, defaultConfigFile)); dir == "" || a.configFile != "" || !errors.Is(err, fs.ErrNotExist) {
		cfg, err := a.config()
		if err != nil {
			return err
		}
		options = protocol.PolicyOptions(cfg)
		if server := cfg.MCP[in.Agent.Name]; server != nil {
			in.Tool.Judged = in.Tool.Judged || server.Tool(in.Tool.Name).Judged()
		}
	}
	options.Path = cmp.Or(dir, options.Path)
	engine, err := policy.Load(options)
	if err != nil {
		return err
	}
	decision, fired, err := engine.Explain(ctx, in, nil)
	if err != nil {
		return fmt.Errorf("%w\nhint: the proxy refuses a call on which a rule fails", err)
	}
	if a.json {
		return a.emit(struct {
			Verdict string `json:"decision"`
			*policy.Decision
			Rules []policy.Fired `json:"rules"`
		}{decision.Verdict(), decision, fired})
	}
	fmt.Fprintln(a.stdout, decision.Verdict())
	a.printFired(fired)
	return nil
}

func (a *app) printFired(fired []policy.Fired) {
	for _, f := range fired {
		for _, value := range f.Values {
			fmt.Fprintf(a.stdout, "  %s:%d  %s: %s\n", f.File, f.Line, f.Name, termtext.Safe(value))
		}
	}
}
