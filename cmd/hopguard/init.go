package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/unicode/norm"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/internal/termtext"
	"github.com/hopguard/hopguard/tokens"
)

func initCommand(a *app) *cobra.Command {
	var entry config.Agent
	var force bool
	cmd := &cobra.Command{
		Use:   "init URL...",
		Short: "Write a commented " + defaultConfigFile + " from live agents and MCP servers",
		Long: `Write a commented ` + defaultConfigFile + ` from live agents and MCP servers. Each agent is asked
for a task that does not exist, to see whether it takes hopguard's token. Each server
is asked for its tools, and its hints about them are written down for you to review.`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, urls []string) error { return a.initFile(cmd.Context(), entry, urls, force) },
	}
	cardFlags(cmd, &entry)
	cmd.Flags().BoolVar(&force, "force", false, "replace the file if there is one")
	return cmd
}

// A draft is what init has learnt of one agent or server.
type draft struct {
	Entry   config.Agent `json:"-"`
	Name    string       `json:"name"`
	URL     string       `json:"url"`
	Title   string       `json:"title"`
	Needs   string       `json:"callers"`
	Issuers []string     `json:"issuers"`
	Mode    string       `json:"credential"` // the mode that it needs
	Probe   string       `json:"probe"`
	Problem string       `json:"problem,omitempty"`
	Private bool         `json:"private,omitzero"` // the card needs a credential, so it was not read
	Server  bool         `json:"server,omitzero"`
	Tools   []draftTool  `json:"tools,omitzero"`
}

func (a *app) initFile(ctx context.Context, entry config.Agent, urls []string, force bool) (err error) {
	path := cmp.Or(a.configFile, defaultConfigFile)
	if _, err := os.Stat(path); !force && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is there already\nhint: replace it with --force, or name another file with --config", path)
	}
	for _, file := range []*string{&entry.CA, &entry.Card.JWKS} {
		if *file != "" {
			*file, err = filepath.Abs(*file)
			if err != nil {
				return err
			}
		}
	}
	var drafts []*draft
	var issuers []string
	for _, url := range urls {
		entry.SetURL(url)
		d, err := draftOf(ctx, entry, url)
		if err != nil {
			return fmt.Errorf("%s: %s\nhint: nothing was written; see 'hopguard init --help' for --ca, --jwks, --origin and --allow-http", entry.URL, termtext.Safe(err.Error()))
		}
		for n, base := 2, d.Name; slices.ContainsFunc(drafts, func(o *draft) bool { return o.Name == d.Name }); n++ {
			d.Name = fmt.Sprint(base, "-", n)
		}
		drafts, issuers = append(drafts, d), addIssuers(issuers, d.Issuers...)
	}

	var text bytes.Buffer
	if err := initTemplate.Execute(&text, struct {
		Agents, Servers []*draft
		Issuers         []string
	}{
		slices.DeleteFunc(slices.Clone(drafts), func(d *draft) bool { return d.Server }),
		slices.DeleteFunc(slices.Clone(drafts), func(d *draft) bool { return !d.Server }),
		issuers,
	}); err != nil {
		return err
	}
	if err := os.WriteFile(path, text.Bytes(), 0o600); err != nil {
		return err
	}
	if err := a.reportDrafts(path, drafts, issuers); err != nil {
		return err
	}
	if _, err := config.Load(path); err != nil {
		return fmt.Errorf("%s needs an edit: %w", path, err)
	}
	return nil
}

func (a *app) reportDrafts(path string, drafts []*draft, issuers []string) error {
	for _, d := range drafts {
		if !a.json {
			fmt.Fprintf(a.stdout, "%s: %s\n", d.Name, termtext.Safe(d.Probe))
			if d.Problem != "" {
				fmt.Fprintf(a.stdout, "%s: %s\n", d.Name, d.Problem)
			}
		} else if err := a.emit(d); err != nil {
			return err
		}
	}
	if a.json {
		return nil
	}
	for _, issuer := range issuers {
		fmt.Fprintf(a.stdout, "The file trusts %s, because a card names it. Remove it if you do not.\n", termtext.Safe(issuer))
	}
	fmt.Fprintf(a.stdout, "Wrote %s. Read it, then run 'hopguard check' and 'hopguard serve'.\n", path)
	return nil
}

const initPublicURL = "http://" + config.DefaultListen

// throwawayKeys are for one probe, since there is no data folder yet.
func throwawayKeys() (*tokens.Keyring, error) {
	secrets, err := tokens.NewSecrets()
	if err != nil {
		return nil, err
	}
	return tokens.NewKeyring(secrets)
}

func newDraft(ctx context.Context, entry config.Agent) (*draft, error) {
	entry.PublicURL = initPublicURL
	upstream, err := targets.NewUpstream(&entry, config.DefaultLimits(), nil)
	if err != nil {
		return nil, err
	}
	fetching, cancel := context.WithTimeout(ctx, targets.FetchTimeout)
	defer cancel()
	raw, err := upstream.Source.Fetch(fetching)
	if errors.Is(err, cardverify.ErrPrivate) {
		return privateDraft(entry)
	}
	if err != nil {
		return nil, err
	}
	card, err := upstream.Source.Verify(fetching, raw)
	if err != nil {
		return nil, err
	}
	d := &draft{Entry: entry, Name: agentName(card.Name), URL: entry.URL, Title: card.Name, Needs: "nothing", Mode: config.Minted}
	if len(card.Security.Card) > 0 {
		d.Needs = card.Security.Card[0].String()
		if !slices.ContainsFunc(card.Security.Card[0], tokenWillDo) {
			d.Problem = targets.Uncallable
		}
	}

	keyring, err := throwawayKeys()
	if err != nil {
		return nil, err
	}
	switch err := upstream.ProbeMinted(ctx, card, keyring, tokens.Mint{Issuer: initPublicURL, Audience: entry.URL, Agent: d.Name}); {
	case err == nil:
		d.Probe = "the agent takes hopguard's token"
	case errors.Is(err, targets.ErrRejected):
		advice := targets.Advise(card, initPublicURL)
		d.Mode, d.Probe = advice.Mode, fmt.Sprintf("%v: %s", err, advice)
	default:
		d.Probe = err.Error()
	}
	if d.Mode == config.ClientCredentials {
		// This issuer is a third party's. If it were listed, that party could make a token for any user.
		return d, nil
	}
	for _, scheme := range card.Security.Schemes {
		issuer := targets.IssuerOf(scheme)
		if issuer == "" || tokens.SameIssuer(issuer, initPublicURL) {
			continue
		}
		// With ${NAME} in it, a card could have a secret from the environment sent to its host.
		if _, err := cardverify.ParseURL(issuer); err != nil || strings.ContainsAny(issuer, "$?#") {
			return nil, fmt.Errorf("the card names %q, which is not an issuer's URL", issuer)
		}
		d.Issuers = addIssuers(d.Issuers, issuer)
	}
	return d, nil
}

// privateDraft is for an agent whose card init cannot read, since it has no credential.
func privateDraft(entry config.Agent) (*draft, error) {
	u, err := cardverify.ParseURL(entry.URL)
	if err != nil {
		return nil, err
	}
	host, _, _ := strings.Cut(u.Hostname(), ".")
	return &draft{
		Entry: entry, Name: agentName(strings.Trim(host, "0123456789:")), URL: entry.URL, Title: u.Host, Needs: "unknown", Private: true,
		Probe: "its card needs a credential: fill in `credential` in the file, and 'hopguard check' will read the card",
	}, nil
}

func tokenWillDo(a cardverify.Alternative) bool {
	return !slices.ContainsFunc(a, func(d cardverify.Demand) bool { return !d.Kind.Token() })
}

func addIssuers(list []string, issuers ...string) []string {
	for _, issuer := range issuers {
		if !slices.ContainsFunc(list, func(listed string) bool { return tokens.SameIssuer(listed, issuer) }) {
			list = append(list, issuer)
		}
	}
	return list
}

var accents, notInName = regexp.MustCompile(`\pM`), regexp.MustCompile(`[^a-z0-9]+`)

func agentName(title string) string {
	name := notInName.ReplaceAllString(strings.ToLower(accents.ReplaceAllString(norm.NFD.String(title), "")), "-")
	return cmp.Or(strings.Trim(name[:min(len(name), 48)], "-"), "agent")
}
