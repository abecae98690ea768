package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/targets"
)

const defaultConfigFile = "hopguard.yaml"

// app is what the commands share: the global flags, the output and the store.
type app struct {
	stdout, stderr io.Writer

	configFile string
	dataDir    string
	json       bool

	started  bool // the command line was understood
	store    *store.Store
	docsOnly bool // see store.Options
}

// config loads the file or, where there is none, what `serve --agent` saved.
func (a *app) config() (*config.Config, error) {
	if a.dataDir != "" {
		return config.LoadSaved(a.dataDir)
	}
	path := cmp.Or(a.configFile, defaultConfigFile)
	if _, err := os.Stat(path); a.configFile != "" || !errors.Is(err, fs.ErrNotExist) {
		return config.Load(path)
	}
	cfg, err := config.LoadSaved(config.DefaultData)
	if errors.Is(err, config.ErrNotSaved) {
		if _, err := os.Stat("hopguard.yml"); err == nil {
			return nil, fmt.Errorf("there is no %s here, but there is a hopguard.yml\nhint: rename it, or add --config hopguard.yml", path)
		}
		return nil, fmt.Errorf("there is no %s here\nhint: write one with 'hopguard init URL', name one with --config, or start with 'hopguard serve --agent URL'", path)
	}
	return cfg, err
}

// open opens the store and the keys, whether or not a proxy runs on them.
func (a *app) open(ctx context.Context) (*config.Config, *store.Store, *keys.Keys, error) {
	cfg, err := a.config()
	if err != nil {
		return nil, nil, nil, err
	}
	st, k, err := a.openStore(ctx, cfg)
	return cfg, st, k, err
}

// openLog is open for commands that need no configuration, so that --data may
// name any store, such as a backup.
func (a *app) openLog(ctx context.Context) (*store.Store, *keys.Keys, error) {
	cfg, err := a.config()
	if errors.Is(err, config.ErrNotSaved) {
		if _, err := os.Stat(filepath.Join(a.dataDir, "hopguard.db")); err != nil {
			return nil, nil, fmt.Errorf("%s holds no hopguard.db\nhint: name a data folder, or use --config", a.dataDir)
		}
		cfg = &config.Config{Data: a.dataDir}
	} else if err != nil {
		return nil, nil, err
	}
	return a.openStore(ctx, cfg)
}

func (a *app) openStore(ctx context.Context, cfg *config.Config) (*store.Store, *keys.Keys, error) {
	st, err := store.Open(ctx, store.Options{Dir: cfg.Data, Database: cfg.Database, Secret: cfg.Secret, DocsOnly: a.docsOnly, Log: a.log(slog.LevelWarn)})
	if err != nil {
		return nil, nil, err
	}
	a.store = st
	k, err := keys.Open(ctx, st)
	if err != nil {
		return nil, nil, err
	}
	st.SetSigner(k)
	return st, k, nil
}

// quietAgents returns the configured agents with no log, since a command reports on them itself.
func quietAgents(cfg *config.Config, st *store.Store, k *keys.Keys) (*targets.Set, error) {
	return targets.New(cfg, st, k, slog.New(slog.DiscardHandler), nil)
}

func (a *app) close() error {
	if a.store == nil {
		return nil
	}
	return a.store.Close()
}

// log returns a logger to standard error, which writes JSON under --json.
func (a *app) log(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.json {
		return slog.New(slog.NewJSONHandler(a.stderr, options))
	}
	return slog.New(slog.NewTextHandler(a.stderr, options))
}

// emit prints v as one line of JSON.
func (a *app) emit(v any) error {
	line, err := json.Marshal(v, json.Deterministic(true))
	if err != nil {
		return err
	}
	_, err = a.stdout.Write(append(line, '\n'))
	return err
}

// operator names who runs the command, for the record.
func (a *app) operator() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return "uid " + strconv.Itoa(os.Getuid())
}
