//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A lab is what the scenarios share: the programs, the agent and the issuer.
type lab struct {
	self          string // this program, which is also the bare proxy and the server on stdio
	ctx           context.Context
	dir           string
	hopguard, opa string
	agent         *agent
	issuer        *issuer
	users         []string // 100 users' RS256 tokens

	scenario scenario
	running  []*exec.Cmd
	tables   []*table
}

func newLab(ctx context.Context, chosen []scenario) (_ *lab, err error) {
	l := &lab{ctx: ctx, hopguard: *prebuilt}
	if l.dir, err = os.MkdirTemp(*folder, "hopguard-bench-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	l.self, err = os.Executable()
	if err != nil {
		return nil, err
	}
	if err := l.build(chosen); err != nil {
		return nil, err
	}
	if _, err := l.output("taskset", "-a", "-p", "-c", *loadCPUs, strconv.Itoa(os.Getpid())); err != nil {
		return nil, err
	}
	runtime.SetDefaultGOMAXPROCS()
	debug.SetGCPercent(800)
	if l.issuer, err = startIssuer(); err != nil {
		return nil, err
	}
	if l.users, err = l.issuer.tokens(100, l.issuer.rsa); err != nil {
		return nil, err
	}
	l.agent, err = startAgent()
	return l, err
}

// build makes hopguard, and the OPA server of the version that hopguard embeds.
func (l *lab) build(chosen []scenario) error {
	if l.hopguard == "" {
		l.hopguard = filepath.Join(l.dir, "hopguard")
		if _, err := l.output("go", "build", "-o", l.hopguard, "github.com/hopguard/hopguard/cmd/hopguard"); err != nil {
			return err
		}
	}
	var err error
	if l.hopguard, err = filepath.Abs(l.hopguard); err != nil || !slices.ContainsFunc(chosen, func(s scenario) bool { return s.name == "call" || s.name == "tool" }) {
		return err
	}
	const module = "github.com/open-policy-agent/opa"
	version, err := l.output("go", "list", "-m", "-f", "{{.Version}}", module)
	if err != nil {
		return err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	l.opa = filepath.Join(cache, "hopguard-bench", version, "opa")
	if _, err := os.Stat(l.opa); err == nil {
		return nil
	}
	fmt.Fprintln(os.Stderr, "building OPA", version)
	_, err = l.output("env", "CGO_ENABLED=0", "GOBIN="+filepath.Dir(l.opa), "nice", "go", "install", module+"@"+version)
	return err
}

func (l *lab) output(program string, args ...string) (string, error) {
	cmd := exec.CommandContext(l.ctx, program, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}

func (l *lab) close() {
	l.stopAll()
	os.RemoveAll(l.dir)
}

// spawn runs a contender's process on the contenders' CPUs, until the scenario ends.
func (l *lab) spawn(s *stack, env []string, line ...string) error {
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command("taskset", append([]string{"-c", *proxyCPUs}, line...)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, append(os.Environ(), env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if err := cmd.Start(); err != nil {
		return err
	}
	l.running = append(l.running, cmd)
	s.pids = append(s.pids, cmd.Process.Pid)
	return nil
}

// stopAll ends what spawn started, the newest first. On SIGQUIT, nginx and PostgreSQL take their children along.
func (l *lab) stopAll() {
	for _, cmd := range slices.Backward(l.running) {
		_ = cmd.Process.Signal(syscall.SIGQUIT) // fails only if it has ended
		_ = cmd.Wait()                          // it reports the signal
	}
	l.running = nil
}

// logs returns the end of each running contender's log.
func (l *lab) logs() (all string) {
	for _, cmd := range l.running {
		log, _ := os.ReadFile(filepath.Join(cmd.Dir, "log"))
		all += fmt.Sprintf("\n\n%s\n%s", cmd, log[max(0, len(log)-1000):])
	}
	return all
}

func (l *lab) sleep(d time.Duration) error {
	select {
	case <-l.ctx.Done():
		return l.ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// await waits until a stack is ready.
func (l *lab) await(s *stack, ready func() bool) error {
	for deadline := time.Now().Add(time.Minute); !ready(); {
		if time.Now().After(deadline) || slices.ContainsFunc(s.pids, ended) {
			return errors.New("a contender did not start")
		}
		if err := l.sleep(2 * time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func freeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

func machine() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	model := regexp.MustCompile(`model name\s*: (.*)|$`).FindSubmatch(info)[1]
	return fmt.Sprintf("%s, %d CPUs, %s", model, runtime.NumCPU(), runtime.Version())
}
