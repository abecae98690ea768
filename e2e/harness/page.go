package harness

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A Reader follows a page of the manual in one shell. It runs each `sh` block,
// and waits for the terminal to show each `text` block, in which … is any text.
type Reader struct {
	t        testing.TB
	unread   string // the rest of the page
	keys     io.Writer
	finished *bufio.Reader // gets a line each time that a block has run
	script   string
	terminal string
	checked  int // how much of the terminal has been compared with the page
}

// Follow starts a shell in dir to follow docs/page. edits gives the page
// addresses that are the test's own, and env is added to the environment.
func Follow(t testing.TB, page string, edits *strings.Replacer, dir string, env ...string) *Reader {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(), "docs", page))
	check(t, err)
	own := t.TempDir()
	terminal, err := os.Create(filepath.Join(own, "terminal"))
	check(t, err)
	defer terminal.Close()
	finished, signal, err := os.Pipe()
	check(t, err)
	defer signal.Close()

	shell := exec.Command(Need(t, "bash"))
	shell.Dir, shell.Env = dir, append(os.Environ(), env...)
	shell.Stdout, shell.Stderr, shell.ExtraFiles = terminal, terminal, []*os.File{signal}
	keys, err := shell.StdinPipe()
	check(t, err)
	check(t, shell.Start())
	t.Cleanup(func() { _, _, _ = keys.Close(), shell.Wait(), finished.Close() })
	fmt.Fprintln(keys, "trap 'kill -KILL $(jobs -p) 2>/dev/null; wait' EXIT")
	return &Reader{t: t, unread: edits.Replace(string(text)), keys: keys, finished: bufio.NewReader(finished),
		script: filepath.Join(own, "block"), terminal: terminal.Name()}
}

var (
	block  = regexp.MustCompile("(?s)```(sh|text)\n(.*?)```")
	blanks = regexp.MustCompile(` +`)
)

// Until follows the page as far as the words, so that the test can do what a person would do there.
func (r *Reader) Until(words string) {
	r.t.Helper()
	part, rest, found := strings.Cut(r.unread, words)
	if !found {
		r.t.Fatalf("the rest of the page does not say %q", words)
	}
	r.follow(part)
	r.unread = rest
}

// Finish follows the rest of the page.
func (r *Reader) Finish() {
	r.t.Helper()
	r.follow(r.unread)
}

func (r *Reader) follow(part string) {
	r.t.Helper()
	for _, match := range block.FindAllStringSubmatch(part, -1) {
		if match[1] == "sh" {
			r.run(match[2])
		} else {
			r.expect(match[2])
		}
	}
}

func (r *Reader) run(commands string) {
	r.t.Helper()
	check(r.t, os.WriteFile(r.script, []byte(commands), 0o600))
	fmt.Fprintf(r.keys, "source %q </dev/null 3>&-; echo >&3\n", r.script)
	if _, err := r.finished.ReadString('\n'); err != nil {
		r.t.Fatalf("the shell ended in\n%s\n%s", commands, r.Terminal())
	}
}

// expect does not count blanks, since the width of a column depends on what varies.
func (r *Reader) expect(want string) {
	r.t.Helper()
	squeeze := func(s string) string { return strings.ReplaceAll(blanks.ReplaceAllString(s, " "), " \n", "\n") }
	pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(squeeze(want)), "…", ".*") + "$")
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		got := r.Terminal()[r.checked:]
		if pattern.MatchString(squeeze(got)) {
			r.checked += len(got)
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("the terminal shows:\n%s\nthe page has:\n%s", got, want)
		}
	}
}

// Terminal returns all that the commands have printed so far.
func (r *Reader) Terminal() string {
	text, err := os.ReadFile(r.terminal)
	check(r.t, err)
	return string(text)
}

// OnPath returns an environment entry with which a shell finds the binary under test as `hopguard`.
func OnPath(t testing.TB) string {
	t.Helper()
	bin := t.TempDir()
	check(t, os.Symlink(Binary(t), filepath.Join(bin, "hopguard")))
	return "PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH")
}
