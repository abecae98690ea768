package stdio

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/sanitize"
)

const (
	// grace is how long a process gets to end after its input is closed, and again after SIGTERM.
	grace = time.Second
	// maxUnheard bounds the questions that wait for a stream to open, such as one for the client's roots.
	maxUnheard = 8
	// A process may write this many bytes a second that nobody gets, or as many lines of lineCost. More is a flood.
	wasteRate = 1 << 20
	lineCost  = 128
)

// A process is one run of a server.
type process struct {
	*group
	log     *slog.Logger
	cleaner *sanitize.Cleaner
	maxLine int64
	writing *semaphore.Weighted
	waste   *rate.Limiter
	logged  *rate.Limiter

	// failing ends, with the cause, when the process can answer no more. exited is closed when it is gone.
	failing context.Context
	fail    context.CancelCauseFunc
	exited  chan struct{}

	// These need the Pool's lock.
	link               string
	working, listening int
	used               time.Time
	idle               *time.Timer

	mu        sync.Mutex
	streams   []*stream // oldest first
	unheard   [][]byte
	lastWords string // on stderr
}

func start(p *program, maxLine int64, log *slog.Logger, cleaner *sanitize.Cleaner) (*process, error) {
	g, err := p.start()
	if err != nil {
		return nil, err
	}
	proc := &process{
		group: g, log: log, cleaner: cleaner, maxLine: maxLine, writing: semaphore.NewWeighted(1), exited: make(chan struct{}),
		waste: rate.NewLimiter(wasteRate, 4*wasteRate), logged: rate.NewLimiter(5, 50),
	}
	proc.failing, proc.fail = context.WithCancelCause(context.Background())
	return proc, nil
}

// run reads the process until it ends. forget is called before any request learns that it has failed.
func (proc *process) run(forget func()) {
	stderrRead, gone := make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(stderrRead)
		proc.readStderr()
	}()
	go func() {
		gone <- proc.server.Wait()
		proc.kill() // what it has started may still hold its output open
		late := time.Now().Add(grace)
		_, _ = proc.stdout.SetReadDeadline(late), proc.stderr.SetReadDeadline(late) // as may what has left its group
		close(proc.exited)
	}()
	err := proc.readStdout()
	forget()
	if err == nil {
		proc.awaitExit()
	}
	proc.kill()
	_ = proc.server.Process.Kill() // in case it has left its group; an error says that it has ended
	status := <-gone
	<-stderrRead
	if err == nil {
		err = fmt.Errorf("the server's process ended (%v), and last wrote to stderr: %q", exitStatus(status), proc.lastWords)
	}
	proc.fail(err)
	<-proc.exited
	proc.wait()
}

func exitStatus(err error) string {
	if err == nil {
		return "exit status 0"
	}
	return err.Error()
}

func (proc *process) awaitExit() (exited bool) {
	select {
	case <-proc.exited:
		return true
	case <-time.After(grace):
		return false
	}
}

// stop ends the process as MCP says: by closing its input, and then by signals.
func (proc *process) stop() {
	proc.fail(errStopped)
	proc.stdin.Close()
	if proc.awaitExit() {
		return
	}
	proc.terminate()
	if !proc.awaitExit() {
		proc.abort(errStopped)
		proc.awaitExit()
	}
}

// abort kills a process that has broken the protocol.
func (proc *process) abort(why error) {
	proc.fail(why)
	proc.kill()
	proc.stdout.Close()
}

var errFlood = errors.New("the server's process floods its output with lines that answer nothing")

// readStdout returns nil at the end of the output.
func (proc *process) readStdout() error {
	warned := false
	for r := bufio.NewReader(proc.stdout); ; {
		line, err := readLine(r, proc.maxLine)
		if errors.Is(err, call.ErrReplyTooLarge) {
			return err
		}
		if err != nil {
			return nil
		}
		said, err := mcp.ReadEnvelope(line)
		if err != nil && len(bytes.TrimSpace(line)) > 0 && !warned {
			warned = true
			proc.log.Warn("the server prints to stdout what is not MCP, which is ignored", "line", proc.excerpt(line))
		}
		if (err != nil || !proc.deliver(said, line)) && !proc.wastes(line) {
			return errFlood
		}
	}
}

// wastes reports whether the process may still write such a line.
func (proc *process) wastes(line []byte) bool {
	return proc.waste.AllowN(time.Now(), min(max(len(line), lineCost), wasteRate))
}

func readLine(r *bufio.Reader, limit int64) (line []byte, err error) {
	for {
		chunk, err := r.ReadSlice('\n')
		line = append(line, chunk...)
		switch {
		case int64(len(line)) > limit:
			return nil, fmt.Errorf("a line of the server's is %w (limits.event)", call.ErrReplyTooLarge)
		case !errors.Is(err, bufio.ErrBufferFull):
			return line, err
		}
	}
}

// readStderr logs what it can. It reads no faster than a process may waste, so that a flood only holds up its own writer.
func (proc *process) readStderr() {
	pace := rate.NewLimiter(wasteRate, wasteRate)
	for r, midLine := bufio.NewReader(proc.stderr), false; ; {
		line, err := r.ReadSlice('\n')
		// The rest of a long line could start in the middle of a secret, which would then not be recognised.
		if !midLine && len(bytes.TrimSpace(line)) > 0 {
			proc.lastWords = proc.excerpt(line)
			if proc.logged.Allow() {
				proc.log.Debug("the server wrote to stderr", "line", proc.lastWords)
			}
		}
		midLine = errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !midLine {
			return
		}
		_ = pace.WaitN(context.Background(), max(len(line), lineCost)) // a line is within its burst
	}
}

func (proc *process) excerpt(line []byte) string {
	const read = 4 << 10
	clean, _ := proc.cleaner.Clean(string(bytes.TrimSpace(line[:min(len(line), read)])))
	return fmt.Sprintf("%.300s", clean)
}

// deliver hands a message to the stream that it belongs to, and reports whether there was one.
// It waits for that stream's reader, so that a process cannot fill the memory.
func (proc *process) deliver(said mcp.Envelope, line []byte) bool {
	// In valid JSON a carriage return is only space, but it would end an event's line.
	line = bytes.ReplaceAll(bytes.TrimSpace(line), []byte("\r"), nil)
	proc.mu.Lock()
	s := proc.streamFor(said)
	if s == nil && said.Method != "" && said.ID != "" && len(proc.unheard) < maxUnheard && len(line) < wasteRate/maxUnheard {
		proc.unheard = append(proc.unheard, line)
	}
	proc.mu.Unlock()
	if s == nil {
		return false
	}
	select {
	case s.events <- event{line: line, last: said.Method == ""}:
	case <-s.closed:
	case <-proc.failing.Done():
	}
	return true
}

// streamFor needs the lock. A pipe does not say which request a question or a log
// line belongs to, so it goes to the link's own stream, or else to the newest request.
func (proc *process) streamFor(said mcp.Envelope) (found *stream) {
	for _, s := range proc.streams {
		switch {
		case said.Method == "":
			if s.sent.ID == said.ID && said.ID != "" {
				return s
			}
		case said.ID == "" && said.Token != "" && said.Token == s.sent.Token:
			return s
		case s.hears() && (found == nil || found.sent.Method != "" || s.sent.Method == ""):
			found = s
		}
	}
	return found
}

// write sends one line. A process that does not take it before ctx ends is killed, since half a line cannot be taken back.
func (proc *process) write(ctx context.Context, line []byte) error {
	if err := proc.writing.Acquire(ctx, 1); err != nil {
		return notActed(err)
	}
	defer proc.writing.Release(1)
	written := make(chan struct{})
	defer close(written)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-written:
		case <-time.After(grace):
			proc.abort(errors.New("the server's process does not read its input"))
		}
	})()
	if _, err := proc.stdin.Write(line); err != nil {
		select {
		case <-proc.failing.Done(): // which says why
			return notActed(context.Cause(proc.failing))
		case <-time.After(3 * grace):
			proc.abort(err)
			return notActed(err)
		}
	}
	return nil
}

// open returns the stream for a request, or the link's own for the zero Envelope.
func (proc *process) open(ctx context.Context, sent mcp.Envelope, release func()) *stream {
	s := &stream{proc: proc, ctx: ctx, sent: sent, release: release, events: make(chan event), closed: make(chan struct{})}
	proc.mu.Lock()
	defer proc.mu.Unlock()
	proc.streams = append(proc.streams, s)
	if s.hears() {
		for _, line := range proc.unheard {
			s.unread = append(s.unread, dataField, line, eventEnd)
		}
		proc.unheard = nil
	}
	return s
}

func (proc *process) close(s *stream) {
	proc.mu.Lock()
	defer proc.mu.Unlock()
	proc.streams = slices.DeleteFunc(proc.streams, func(other *stream) bool { return other == s })
}
