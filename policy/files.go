package policy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/bundle"
	"github.com/open-policy-agent/opa/v1/loader"
)

const pollInterval = 400 * time.Millisecond

// locate splits the path of a folder or a bundle into a folder and a name in it.
func locate(path string) (dir, name string, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", "", fmt.Errorf("policies: %w", err)
	case info.IsDir():
		return path, ".", nil
	}
	return filepath.Dir(path), filepath.Base(path), nil
}

// hidden leaves out editors' lock files, .git, and the second copy of every
// file that Kubernetes keeps in a mounted ConfigMap.
func hidden(info fs.FileInfo, depth int) bool {
	return depth > 0 && strings.HasPrefix(info.Name(), ".")
}

// hashingFS digests the very bytes that are loaded.
type hashingFS struct {
	fs.FS
	sum hash.Hash
}

func (h hashingFS) ReadFile(name string) ([]byte, error) {
	raw, err := fs.ReadFile(h.FS, name)
	if err != nil {
		return nil, err
	}
	raw = trimBOM(raw)
	h.sum.Write(appendKey(appendKey(nil, name), raw))
	return raw, nil
}

func trimBOM(raw []byte) []byte { return bytes.TrimPrefix(raw, []byte("\uFEFF")) }

// readProgram loads the operator's files as `opa test` would, and obeys the
// manifest of a bundle that was unpacked among them.
func readProgram(path string, renamed map[string]string) (*program, error) {
	dir, name, err := locate(path)
	if err != nil {
		return nil, err
	}
	p := &program{dir: dir}
	files := hashingFS{os.DirFS(dir), sha256.New()}
	// OPA's loader would read a folder's Rego without regard to its manifest, so
	// it is left only the data files and the packed bundles.
	var regoFiles []string
	loaded, err := loader.NewFileLoader().WithFS(files).Filtered([]string{name}, func(file string, info fs.FileInfo, depth int) bool {
		if hidden(info, depth) {
			return true
		}
		isRego := !info.IsDir() && filepath.Ext(file) == bundle.RegoExt
		if isRego {
			regoFiles = append(regoFiles, file)
		}
		return isRego
	})
	mistakes := []error{p.located(err)}
	modules := map[string]*ast.Module{}
	for _, file := range regoFiles {
		modules[file], err = parseModule(files, file)
		mistakes = append(mistakes, p.located(err))
	}
	if err := errors.Join(mistakes...); err != nil {
		return nil, err
	}
	maps.Copy(modules, loaded.ParsedModules())
	p.modules, p.sum = modules, [sha256.Size]byte(files.sum.Sum(nil))
	p.renamed = renamed
	if err := p.compile(loaded.Documents, operatorRules); err != nil {
		return nil, err
	}
	if len(p.rules) == 0 {
		return nil, fmt.Errorf("%s defines none of the rules that hopguard reads: write deny, hold, confirm, drop_scopes or allow in `package hopguard`", path)
	}
	return p, nil
}

// Watch loads the rules, and loads them again whenever their files change,
// until ctx ends. A broken edit is logged, and the last good rules stay.
func Watch(ctx context.Context, o Options, log *slog.Logger) (current func() *Engine, err error) {
	if o.Path == "" {
		e, err := Load(o)
		return func() *Engine { return e }, err
	}
	tried := stamp(o.Path)
	first, err := Load(o)
	if err != nil {
		return nil, err
	}
	return watch(ctx, o, first, tried, log), nil
}

// WatchDraft is Watch for rules that are only tried. A mistake in them must not keep the
// proxy from starting, so it is logged, and current returns nil until they load.
func WatchDraft(ctx context.Context, o Options, log *slog.Logger) (current func() *Engine) {
	if o.Path == "" {
		return func() *Engine { return nil }
	}
	log = log.With("key", "draft_policies")
	tried := stamp(o.Path)
	first, err := Load(o)
	if err != nil {
		log.Error("the draft did not load, and judges no call until it does", "error", err)
	}
	return watch(ctx, o, first, tried, log)
}

// watch starts from the rules that were loaded when the files had the stamp tried.
func watch(ctx context.Context, o Options, first *Engine, tried string, log *slog.Logger) (current func() *Engine) {
	var engine atomic.Pointer[Engine]
	engine.Store(first)
	go func() {
		tick := time.NewTicker(pollInterval)
		defer tick.Stop()
		for seen := tried; ; {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
			}
			// Wait until the files are still: half a copy may be valid Rego with
			// some deny rules missing.
			before := seen
			seen = stamp(o.Path)
			if seen != before || seen == tried {
				continue
			}
			next, err := Load(o)
			if stamp(o.Path) != seen {
				continue
			}
			tried = seen
			if err != nil {
				log.Error("the policies did not load; the last good set stays in force", "error", err)
				continue
			}
			engine.Store(next)
			log.Info("policies reloaded", "policy", next.Digest())
		}
	}()
	return engine.Load
}

// stamp changes when any file at path does. An error is a state like any
// other, which Load will report.
func stamp(path string) string {
	dir, name, err := locate(path)
	if err != nil {
		return err.Error()
	}
	var b strings.Builder
	_, err = loader.FilteredPathsFS(os.DirFS(dir), []string{name}, func(file string, info fs.FileInfo, depth int) bool {
		skip := hidden(info, depth) && !slices.Contains(manifestNames, info.Name())
		if !skip && !info.IsDir() {
			fmt.Fprintln(&b, file, info.Size(), info.Mode(), info.ModTime().UnixNano())
		}
		return skip
	})
	return fmt.Sprint(&b, err)
}
