package stdio

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"

	"github.com/hopguard/hopguard/internal/config"
)

// A program is how a server's processes are started.
type program struct {
	command []string
	env     []string
	dir     string
	account *syscall.Credential // nil for hopguard's own
}

func newProgram(s *config.Server) (*program, error) {
	p, home := &program{command: s.Command, dir: s.Dir}, os.Getenv("HOME")
	if s.User != "" {
		u, err := user.Lookup(s.User)
		if err != nil {
			return nil, fmt.Errorf("user: %w\nhint: make the account, as with 'useradd --system --create-home %s'", err, s.User)
		}
		p.account, err = accountOf(u)
		if err != nil {
			return nil, fmt.Errorf("user: %w", err)
		}
		home = u.HomeDir
	}
	// hopguard's own environment has its secrets in it. Of two values for one name, the later counts.
	p.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home}
	for name, value := range s.Env {
		p.env = append(p.env, name+"="+value)
	}
	return p, nil
}

func accountOf(u *user.User) (*syscall.Credential, error) {
	ids, err := u.GroupIds()
	if err != nil {
		return nil, err
	}
	var numbers []uint32
	for _, id := range append([]string{u.Uid, u.Gid}, ids...) {
		n, err := strconv.ParseUint(id, 10, 32)
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, uint32(n))
	}
	if numbers[0] == 0 || int(numbers[0]) == os.Geteuid() {
		return nil, fmt.Errorf("%s is root or hopguard's own user, and so could read hopguard's keys\nhint: name another account, or write `unconfined: true` in its place", u.Username)
	}
	return &syscall.Credential{Uid: numbers[0], Gid: numbers[1], Groups: numbers[2:]}, nil
}

// A group is a server's process, all that it starts, and their watchdog.
type group struct {
	server, watchdog *exec.Cmd
	leash            io.Closer // the watchdog's input

	stdin, stdout, stderr *os.File
}

// watch is the watchdog's script. Its input ends when hopguard closes it or dies, by
// whatever signal. It then kills its whole process group, and so also what npx or a shell has started.
const watch = `trap '' TERM INT HUP; read -r _; kill -KILL 0`

func (p *program) start() (*group, error) {
	if p.account != nil && os.Geteuid() != 0 {
		// With a capability in place of root, the server would inherit it and could become any user.
		return nil, errors.New("hopguard must run as root to start a program as another `user`")
	}
	g := &group{watchdog: exec.Command("/bin/sh", "-c", watch)}
	g.watchdog.Env, g.watchdog.Dir, g.watchdog.SysProcAttr = []string{}, "/", &syscall.SysProcAttr{Setpgid: true}
	leash, err := g.watchdog.StdinPipe()
	if err == nil {
		err = g.watchdog.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the watchdog: %w", err)
	}
	g.leash = leash
	if err := g.startServer(p); err != nil {
		g.kill()
		g.wait()
		return nil, fmt.Errorf("starting the command: %w", err)
	}
	return g, nil
}

func (g *group) startServer(p *program) error {
	// With pipes of its own, exec would close them when the server exits, and lose its last words.
	stdin, toStdin, inErr := os.Pipe()
	fromStdout, stdout, outErr := os.Pipe()
	fromStderr, stderr, errErr := os.Pipe()
	g.stdin, g.stdout, g.stderr = toStdin, fromStdout, fromStderr
	defer closeAll(stdin, stdout, stderr)
	err := errors.Join(inErr, outErr, errErr)
	if err != nil {
		return err
	}
	for _, dir := range []string{p.dir, "/"} { // the configuration's folder may be closed to another user
		cmd := exec.Command(p.command[0], p.command[1:]...)
		cmd.Env, cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = p.env, dir, stdin, stdout, stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.watchdog.Process.Pid, Credential: p.account}
		err = cmd.Start()
		if err == nil {
			g.server = cmd
		}
		if !errors.Is(err, fs.ErrPermission) {
			break
		}
	}
	return err
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// terminate asks the group to end. The watchdog is not reaped yet, so its id is nobody else's.
func (g *group) terminate() { _ = syscall.Kill(-g.watchdog.Process.Pid, syscall.SIGTERM) }

func (g *group) kill() { g.leash.Close() }

// wait must follow kill.
func (g *group) wait() {
	_ = g.watchdog.Wait() // it has killed itself
	closeAll(g.stdin, g.stdout, g.stderr)
}
