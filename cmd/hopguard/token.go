package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

func tokenCommand(a *app) *cobra.Command {
	var (
		subject, agent, life string
		scopes               []string
	)
	cmd := &cobra.Command{
		Use:   "token --sub SUBJECT",
		Short: "Print a user's token from the embedded issuer",
		Long: `Print a user's token, and nothing else. hopguard is its own issuer only while
the configuration lists no other.`,
		Example: `  hopguard token --sub alice --agent travel --scope "travel:plan calendar:read"`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := tokens.CheckSubject(subject); err != nil {
				return usageError("--sub: %w", err)
			}
			ttl, err := config.ParseDuration(life)
			switch {
			case err != nil:
				return usageError("--ttl: %w", err)
			case ttl < time.Second:
				return usageError("--ttl must be at least 1s")
			case strings.Contains(strings.Join(scopes, " "), ","):
				return usageError(`--scope takes spaces, not commas: write --scope "a b"`)
			}
			cfg, _, k, err := a.open(cmd.Context())
			if err != nil {
				return err
			}
			if len(cfg.Issuers) > 0 {
				return fmt.Errorf("hopguard issues no tokens while issuers are configured, since one would get round their sign-in\nhint: get a token from %s", cfg.Issuers[0].URL)
			}
			audience, err := audienceOf(cfg, agent)
			if err != nil {
				return err
			}
			grant := tokens.NewGrant(tokens.Subject{Issuer: cfg.PublicURL, ID: subject}, tokens.NewScopes(scopes...), time.Now().Add(ttl))
			token, err := k.Issue(grant, audience)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(a.stdout, token)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&subject, "sub", "", "the user's `id`")
	flags.StringVar(&agent, "agent", "", "the `name` of the one agent that it is good for (default every agent)")
	flags.StringArrayVar(&scopes, "scope", nil, "space-separated `scopes`")
	flags.StringVar(&life, "ttl", "1h", "the `time` that it lasts, such as 30m or 1d")
	return cmd
}

// audienceOf returns what the named agent's callers need as aud, and "" for no name.
func audienceOf(cfg *config.Config, name string) (string, error) {
	if name == "" {
		return "", nil
	}
	agent := cfg.Agents[name]
	if agent == nil {
		return "", fmt.Errorf("there is no agent %q\nhint: the agents are %s", name, strings.Join(cfg.Names(), ", "))
	}
	if agent.URL == "" {
		return "", fmt.Errorf("agent %s has no url, so it cannot be called\nhint: name the agent that the token will be shown to", name)
	}
	return agent.Audience, nil
}
