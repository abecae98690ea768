package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/server"
)

func serveCommand(a *app) *cobra.Command {
	var (
		f     config.Flags
		level string
	)
	single := pflag.NewFlagSet("", pflag.ContinueOnError) // the flags that stand in for a file
	single.StringVar(&f.Agent, "agent", "", "serve the one agent at this `URL`, with no configuration file")
	single.StringVar(&f.MCP, "mcp", "", "serve the one MCP server at this `URL`, with no configuration file")
	single.StringVar(&f.Issuer, "issuer", "", "believe the tokens of the OIDC provider at this `URL` (default hopguard's own)")
	single.StringVar(&f.Audience, "audience", "", "the `aud` of callers' tokens (default the public URL)")
	single.StringVar(&f.Credential, "credential", "", "the `mode` of the agent's credential (default minted)")
	single.StringVar(&f.Listen, "listen", "", "the `address` that callers reach (default "+config.DefaultListen+")")
	single.StringVar(&f.Admin, "admin", "", "the `address` of probes, metrics and the console (default "+config.DefaultAdmin+")")
	single.StringVar(&f.PublicURL, "public-url", "", "the `URL` that callers use (default http://<listen>)")
	single.BoolVar(&f.Terminated, "tls-terminated", false, "allow plain HTTP off loopback, behind a balancer that ends TLS")

	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: `Run the proxy, from hopguard.yaml or, with --agent or --mcp, from flags alone.

SIGHUP reads the configuration again, and SIGTERM lets open calls finish. With
no file, a credential mode takes its secrets from HOPGUARD_CLIENT_ID and
HOPGUARD_CLIENT_SECRET, or from HOPGUARD_CREDENTIAL.`,
		Example: `  hopguard serve --agent http://localhost:9999
  hopguard serve --mcp http://localhost:3000/mcp
  hopguard serve --config /etc/hopguard/hopguard.yaml --json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("serve takes no argument: name an agent with --agent URL, a server with --mcp URL, or a file with --config FILE")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var threshold slog.Level
			if threshold.UnmarshalText([]byte(level)) != nil {
				return usageError("--log-level is one of debug, info, warn and error")
			}
			o := server.Options{Load: a.config, Log: a.log(threshold), Reload: hangups()}
			if f.Agent != "" || f.MCP != "" {
				o.Load, err = a.fromFlags(&f)
			} else {
				single.VisitAll(func(flag *pflag.Flag) {
					if flag.Changed {
						err = usageError("--%s goes with --agent URL or --mcp URL; otherwise set it in the configuration file", flag.Name)
					}
				})
			}
			if err != nil {
				return err
			}
			return a.serve(cmd.Context(), o, f)
		},
	}
	cmd.Flags().AddFlagSet(single)
	cmd.Flags().StringVar(&level, "log-level", "info", "the least `level` that is logged: debug, info, warn or error")
	modes := []string{config.Minted, config.Exchange, config.ClientCredentials, config.Static, config.Forward}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("credential", cobra.FixedCompletions(modes, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (a *app) serve(ctx context.Context, o server.Options, f config.Flags) error {
	o.Ready = func(r server.Running) error {
		if r.Config.Single {
			// The flags are saved only once the store is open, so that a second proxy
			// which is refused this folder cannot overwrite those of the first.
			if err := f.Save(r.Config.Data); err != nil {
				return err
			}
		}
		return a.welcome(r)
	}
	return server.Run(ctx, o)
}

// fromFlags completes the flags of `serve --agent`, and checks them.
func (a *app) fromFlags(f *config.Flags) (load func() (*config.Config, error), err error) {
	switch {
	case f.Agent != "" && f.MCP != "":
		return nil, usageError("--agent and --mcp each serve one target; for both, write a file with 'hopguard init URL URL'")
	case a.configFile != "" && f.MCP != "":
		return nil, usageError("--mcp takes the place of a configuration file; use one or the other")
	case a.configFile != "":
		return nil, usageError("--agent takes the place of a configuration file; use one or the other")
	}
	f.Data = a.dataDir
	// Secrets come from the environment, because any user of the machine can read
	// a process's flags.
	switch f.Credential {
	case config.Exchange, config.ClientCredentials:
		f.ClientID, f.ClientSecret = os.Getenv("HOPGUARD_CLIENT_ID"), os.Getenv("HOPGUARD_CLIENT_SECRET")
		if f.ClientID == "" || f.ClientSecret == "" {
			return nil, usageError("--credential %s needs HOPGUARD_CLIENT_ID and HOPGUARD_CLIENT_SECRET in the environment", f.Credential)
		}
	case config.Static:
		f.Value = os.Getenv("HOPGUARD_CREDENTIAL")
		if f.Value == "" {
			return nil, usageError("--credential static needs HOPGUARD_CREDENTIAL in the environment")
		}
	}
	// Cards and tokens name the port, so it is chosen before they are made.
	if host, ok := strings.CutSuffix(f.Listen, ":0"); ok {
		free, err := net.Listen("tcp", f.Listen)
		if err != nil {
			return nil, err
		}
		f.Listen = fmt.Sprintf("%s:%d", host, free.Addr().(*net.TCPAddr).Port)
		free.Close()
	}
	cfg, err := config.ForAgent(*f)
	if err != nil {
		return nil, usageError("%w", err)
	}
	return func() (*config.Config, error) { return cfg, nil }, nil
}

// hangups returns a channel that receives each time the process gets SIGHUP.
func hangups() <-chan struct{} {
	signals, reload := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(signals, syscall.SIGHUP)
	go func() {
		for range signals {
			reload <- struct{}{}
		}
	}()
	return reload
}
