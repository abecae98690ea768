// Package stdio runs MCP servers as programs, and makes each look like a server
// on Streamable HTTP. Each link has a process of its own, so that no two users share one.
package stdio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/sanitize"
)

// A Pool is the processes of one server. It is an http.RoundTripper. After an
// error that is call.ErrNotActed, no process has read the request.
type Pool struct {
	program *program
	log     *slog.Logger

	mu        sync.Mutex
	limits    config.Limits
	cleaner   *sanitize.Cleaner   // for what a process writes to stderr
	processes map[string]*process // by link
	retired   bool
}

// New returns a Pool, and starts nothing. Set must be called before it is used.
func New(s *config.Server, log *slog.Logger) (*Pool, error) {
	program, err := newProgram(s)
	return &Pool{program: program, log: log, processes: map[string]*process{}}, err
}

// Set puts limits in force. cleaner redacts what is logged.
func (p *Pool) Set(limits config.Limits, cleaner *sanitize.Cleaner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limits, p.cleaner = limits, cleaner
}

// Retire ends each process once it has answered its requests. It returns when those that were idle have ended.
func (p *Pool) Retire() {
	var stops sync.WaitGroup
	p.mu.Lock()
	p.retired = true
	for _, proc := range p.processes {
		if proc.working == 0 {
			p.removeLocked(proc)
			stops.Go(proc.stop)
		}
	}
	p.mu.Unlock()
	stops.Wait()
}

func (p *Pool) removeLocked(proc *process) {
	if p.processes[proc.link] == proc {
		delete(p.processes, proc.link)
	}
	proc.idle.Stop()
}

func (p *Pool) remove(proc *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.removeLocked(proc)
}

// RoundTrip implements http.RoundTripper.
func (p *Pool) RoundTrip(req *http.Request) (*http.Response, error) {
	link, inSession := req.Header.Get(mcp.LinkHeader), req.Header.Get("Mcp-Session-Id") != ""
	if req.Method == http.MethodDelete {
		p.end(link)
		return respond(http.StatusNoContent, http.NoBody), nil
	}
	line, sent, err := readBody(req)
	if err != nil {
		return nil, notActed(err)
	}
	opens := sent.Method == "initialize"
	if opens {
		p.end(link)
	}
	listens := req.Method == http.MethodGet || sent.Listens
	proc, release, err := p.take(link, !inSession, listens)
	switch {
	case err != nil:
		return nil, notActed(err)
	case proc == nil: // it has ended, or runs on another replica
		return respond(http.StatusNotFound, http.NoBody), nil
	case line != nil && (sent.Method == "" || sent.ID == ""):
		defer release()
		return respond(http.StatusAccepted, http.NoBody), proc.write(req.Context(), line)
	}
	s := proc.open(req.Context(), sent, release)
	if line != nil {
		if err := proc.write(req.Context(), line); err != nil {
			s.Close()
			return nil, err
		}
	}
	resp := respond(http.StatusOK, s)
	resp.Header.Set("Content-Type", "text/event-stream")
	if opens {
		resp.Header.Set("Mcp-Session-Id", link)
	}
	return resp, nil
}

func notActed(err error) error { return fmt.Errorf("%w: %w", call.ErrNotActed, err) }

func respond(status int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: body, ContentLength: -1}
}

// readBody returns a request's message as a line, or nil if it has none.
func readBody(req *http.Request) ([]byte, mcp.Envelope, error) {
	if req.Body == nil {
		return nil, mcp.Envelope{}, nil
	}
	defer req.Body.Close()
	line := bytes.NewBuffer(make([]byte, 0, req.ContentLength+bytes.MinRead))
	if _, err := line.ReadFrom(req.Body); err != nil {
		return nil, mcp.Envelope{}, err
	}
	sent, err := mcp.ReadEnvelope(line.Bytes())
	return append(line.Bytes(), '\n'), sent, err
}

// end stops a link's process, if it has one here.
func (p *Pool) end(link string) {
	p.mu.Lock()
	proc := p.processes[link]
	if proc != nil {
		p.removeLocked(proc)
	}
	p.mu.Unlock()
	if proc != nil {
		proc.stop()
	}
}

// take returns a link's process, which is in use until release is called. If there
// is none, it starts one or returns nil. A use that only listens is not work that must be finished.
func (p *Pool) take(link string, start, listens bool) (proc *process, release func(), err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	proc = p.processes[link]
	if proc == nil && start {
		proc, err = p.startLocked(link)
	}
	if proc == nil {
		return nil, nil, err
	}
	count := &proc.working
	if listens {
		count = &proc.listening
	}
	*count++
	return proc, sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		*count--
		proc.used = time.Now()
		proc.idle.Reset(p.limits.SessionIdle)
	}), nil
}

func (proc *process) inUse() bool { return proc.working+proc.listening > 0 }

func (p *Pool) startLocked(link string) (*process, error) {
	if err := p.makeRoomLocked(userOf(link)); err != nil {
		return nil, err
	}
	proc, err := start(p.program, p.limits.Event, p.log, p.cleaner)
	if err != nil {
		return nil, err
	}
	proc.link, proc.used = link, time.Now()
	proc.idle = time.AfterFunc(p.limits.SessionIdle, func() { p.stopIfIdle(proc) })
	p.processes[link] = proc
	go proc.run(func() { p.remove(proc) })
	return proc, nil
}

func (p *Pool) stopIfIdle(proc *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if proc.working == 0 && (proc.listening == 0 || p.retired) {
		p.removeLocked(proc)
		go proc.stop()
	}
}

func userOf(link string) string { return link[strings.LastIndexByte(link, '/')+1:] }

var errFull = call.Refuse(call.RateLimited, "too many of this server's processes are in use (limits.processes); end a session, or try again shortly").After(5 * time.Second)

// makeRoomLocked ends the process that has been idle for longest, if there are too many.
// One user gets a quarter, or they could keep everyone else from the server.
func (p *Pool) makeRoomLocked(user string) error {
	if user == mcp.Surveyor {
		return nil
	}
	var all, own []*process
	for link, proc := range p.processes {
		switch userOf(link) {
		case user:
			all, own = append(all, proc), append(own, proc)
		case mcp.Surveyor:
		default:
			all = append(all, proc)
		}
	}
	switch {
	case len(own) >= max(1, p.limits.Processes/4):
		return p.evictLocked(own)
	case len(all) >= p.limits.Processes:
		return p.evictLocked(all)
	}
	return nil
}

func (p *Pool) evictLocked(among []*process) error {
	var oldest *process
	for _, proc := range among {
		if !proc.inUse() && (oldest == nil || proc.used.Before(oldest.used)) {
			oldest = proc
		}
	}
	if oldest == nil {
		return errFull
	}
	p.removeLocked(oldest)
	go oldest.stop()
	return nil
}

var errStopped = errors.New("hopguard has ended the server's process")
