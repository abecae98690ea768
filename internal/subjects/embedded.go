package subjects

import (
	"context"
	"errors"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

const (
	embeddedKind = "embedded issuer"
	embeddedKey  = "urls"

	// recentCalls bounds the search of the log for an earlier public URL.
	recentCalls = 10_000
)

// embeddedIssuer is what the store remembers of hopguard's own issuer, whose
// name is the public URL.
type embeddedIssuer struct {
	// URLs lists every public URL that the store has been served at. Keys are
	// always made from the first.
	URLs []string `json:"urls"`
	// FirstFromLog says that the first URL was taken from the audit log. It may
	// then be that of an issuer which was once listed, and which keeps its users'
	// keys if it is listed again.
	FirstFromLog bool `json:"first_from_log,omitzero"`
}

// openEmbedded reads the list of public URLs, and adds the present one.
func openEmbedded(ctx context.Context, st *store.Store, cfg *config.Config) (embeddedIssuer, error) {
	publicURL := withoutSlash(cfg.PublicURL)
	for {
		embedded, version, err := readEmbedded(ctx, st, cfg)
		if err != nil || slices.Contains(embedded.URLs, publicURL) {
			return embedded, err
		}
		embedded.URLs = append(embedded.URLs, publicURL)
		value, err := json.Marshal(embedded)
		if err != nil {
			return embedded, err
		}
		err = st.Put(ctx, store.Doc{Kind: embeddedKind, Key: embeddedKey, Value: value, Version: version})
		if !errors.Is(err, store.ErrConflict) {
			return embedded, err
		}
	}
}

func readEmbedded(ctx context.Context, st *store.Store, cfg *config.Config) (embedded embeddedIssuer, version int64, err error) {
	doc, err := st.Get(ctx, embeddedKind, embeddedKey)
	if errors.Is(err, store.ErrNotFound) {
		embedded, err = embeddedFromLog(ctx, st, cfg)
		return embedded, 0, err
	}
	if err == nil {
		err = json.Unmarshal(doc.Value, &embedded)
	}
	return embedded, doc.Version, err
}

// embeddedFromLog finds the earlier public URL of a store of format 1, which
// kept it only as the issuer of its users' calls. It returns no URL if there is
// no such call, or the URL has not changed.
func embeddedFromLog(ctx context.Context, st *store.Store, cfg *config.Config) (embeddedIssuer, error) {
	var found embeddedIssuer
	if len(cfg.Issuers) > 0 {
		return found, nil
	}
	for r, err := range st.Calls(ctx, audit.Filter{Decision: audit.Allow, Last: recentCalls}) {
		if err != nil {
			return embeddedIssuer{}, err
		}
		switch issuer := withoutSlash(r.Issuer); {
		case r.Agent == "", issuer == "", issuer == tokens.AgentIssuer, issuer == tokens.AnonymousIssuer:
			// This is not a user's call.
		case issuer == withoutSlash(cfg.PublicURL):
			return embeddedIssuer{}, nil
		default:
			found = embeddedIssuer{URLs: []string{issuer}, FirstFromLog: true} // the newest call wins
		}
	}
	return found, nil
}
