package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/suggest"
	"github.com/hopguard/hopguard/internal/termtext"
)

func suggestCommand(a *app) *cobra.Command {
	var since string
	cmd := &cobra.Command{
		Use:   "suggest",
		Short: "Print the configuration that the recorded calls need, and what enforcing would stop",
		Long: `Print the may_call, uses and side_effects lines that the recorded calls need or
never used, and how many observed calls enforcing would have refused or held.
It changes nothing. Read each line before you take it: a steered agent's calls are on record too.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			start, err := parseMoment("--since", since)
			if err != nil {
				return err
			}
			return a.suggest(cmd.Context(), start)
		},
	}
	cmd.Flags().StringVar(&since, "since", "7d", "from this `time`: an age (90m, 7d), a date or an RFC 3339 time")
	return cmd
}

// A suggestion is all that `suggest` prints.
type suggestion struct {
	Since     time.Time      `json:"since"`
	Calls     int            `json:"calls"`
	WouldDeny int            `json:"would_deny"`
	WouldHold int            `json:"would_hold"`
	Stops     []suggest.Stop `json:"would"`
	Lines     []suggest.Line `json:"lines"`
}

func (a *app) suggest(ctx context.Context, since time.Time) error {
	cfg, st, k, err := a.open(ctx)
	if err != nil {
		return err
	}
	set, err := quietAgents(cfg, st, k)
	if err == nil {
		err = set.ReadPins(ctx)
	}
	if err != nil {
		return err
	}
	traffic := suggest.NewTraffic()
	for r, err := range st.Calls(ctx, audit.Filter{Since: since, OnlyCalls: true}) {
		if err != nil {
			return err
		}
		traffic.Add(r)
	}
	s := suggestion{Since: since.UTC().Truncate(time.Second), Calls: traffic.Calls, Stops: traffic.Stops()}
	for _, stop := range s.Stops {
		if stop.Would == audit.Deny {
			s.WouldDeny += stop.Calls
		} else {
			s.WouldHold += stop.Calls
		}
	}
	if s.Calls > 0 { // with none, every line would look unused
		s.Lines = traffic.Lines(cfg, func(server, tool string) bool {
			card := set.Get(server).Card()
			return card != nil && card.Catalog.HintsReadOnly(tool)
		})
	}
	if a.json {
		return a.emit(s)
	}
	_, err = fmt.Fprint(a.stdout, termtext.Lines(s.summary()+s.yaml(cfg)))
	return err
}

func (s suggestion) summary() string {
	text := fmt.Sprintf("# Of %s since %s, enforcing what is observed would refuse %d and hold %d.\n", termtext.Count(s.Calls, "call"), s.Since.Format(time.RFC3339), s.WouldDeny, s.WouldHold)
	for _, stop := range s.Stops {
		text += fmt.Sprintf("# %6d  %s  %s  %s\n", stop.Calls, stop.Would, stop.Target, stop.Reason)
	}
	if s.Calls > 0 && len(s.Lines) == 0 {
		text += "# They need no change to may_call, uses or side_effects.\n"
	}
	return text
}

// yaml lays the lines out as they would stand in the file.
func (s suggestion) yaml(cfg *config.Config) string {
	sections := map[string]string{}
	var last suggest.Line
	for _, line := range s.Lines {
		text, indent := "", "    "
		if line.Target != last.Target {
			text, last = "  "+yamlWord(line.Target)+":\n", suggest.Line{}
		}
		if line.Tool != "" && last.Tool == "" {
			text += "    tools:\n"
		}
		if line.Tool != "" {
			text, indent = text+"      "+yamlWord(line.Tool)+":\n", "        "
		}
		for _, why := range line.Why {
			text += indent + "# " + termtext.Safe(why) + "\n"
		}
		sections[cfg.Agents[line.Target].Kind()] += text + indent + line.Key + ": " + yamlValue(line) + "\n"
		last = line
	}
	var text string
	for _, section := range [][2]string{{"agent", "agents"}, {"server", "mcp"}} {
		if entries := sections[section[0]]; entries != "" {
			text += section[1] + ":\n" + entries
		}
	}
	return text
}

func yamlValue(line suggest.Line) string {
	if line.SideEffects != nil {
		return strconv.FormatBool(*line.SideEffects)
	}
	var words []string
	for _, item := range line.List {
		words = append(words, yamlWord(item))
	}
	return "[" + strings.Join(words, ", ") + "]"
}
