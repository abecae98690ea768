package targets

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// An http1Conn carries one request at a time, on the goroutine that makes it.
type http1Conn struct {
	pool   *http1Pool
	origin origin
	tcp    net.Conn
	socket syscall.RawConn
	stream net.Conn // tcp, or TLS over it

	limited io.LimitedReader // bounds the headers of a reply
	in      *bufio.Reader
	written atomic.Int64

	idleSince time.Time
	lasted    time.Duration // how long after that it was last seen open
}

func newHTTP1Conn(p *http1Pool, to origin, tcp, stream net.Conn) (*http1Conn, error) {
	c := &http1Conn{pool: p, origin: to, tcp: tcp, stream: stream, limited: io.LimitedReader{R: stream}}
	c.in = bufio.NewReaderSize(&c.limited, p.readBuffer)
	var err error
	c.socket, err = tcp.(*net.TCPConn).SyscallConn() //nolint:forcetypeassert // "tcp" was dialled
	return c, err
}

// close does not wait, as closing the TLS over it could.
func (c *http1Conn) close() { c.tcp.Close() }

// silent reports whether the target has neither closed the connection nor sent anything more.
func (c *http1Conn) silent() bool {
	var peekErr error
	err := c.socket.Control(func(fd uintptr) {
		var one [1]byte
		_, _, peekErr = syscall.Recvfrom(int(fd), one[:], syscall.MSG_PEEK) // Go's sockets do not block
	})
	return err == nil && errors.Is(peekErr, syscall.EAGAIN)
}

// Write counts what leaves. A request of which nothing has left is safe to send again.
func (c *http1Conn) Write(p []byte) (int, error) {
	n, err := c.stream.Write(p)
	c.written.Add(int64(n))
	return n, err
}

// RoundTrip closes the connection on any error, and when the request's context ends before its reply.
func (c *http1Conn) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	e := &exchange{conn: c, ctx: ctx, forget: context.AfterFunc(ctx, c.close), wrote: make(chan error, 1)}
	_ = c.tcp.SetDeadline(time.Now().Add(c.pool.limits.FirstByte)) // if it is closed, the write says so
	if req.ContentLength <= smallBody {
		e.write(req)
	} else { // the target may answer, with a refusal or a redirect, and read no further
		go e.write(req)
	}
	resp, err := c.readHeaders(req)
	if err != nil {
		c.close()
		e.forget()
		writeErr := <-e.wrote // only now is the count of what was written final
		if errors.Is(err, net.ErrClosed) {
			err = cmp.Or(writeErr, err)
		}
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	_ = c.tcp.SetDeadline(time.Time{})
	e.body, e.lastOne = resp.Body, resp.Close
	if resp.Body == http.NoBody {
		e.end(true)
	} else {
		resp.Body = e
	}
	return resp, nil
}

// readHeaders skips interim replies, such as 103. They count against the same limit.
func (c *http1Conn) readHeaders(req *http.Request) (*http.Response, error) {
	c.limited.N = c.pool.limits.Header
	for {
		resp, err := http.ReadResponse(c.in, req)
		switch {
		case err != nil && c.limited.N <= 0:
			return nil, errors.New("the headers of the reply are larger than limits.header")
		case err != nil:
			return nil, err
		case resp.StatusCode == http.StatusSwitchingProtocols:
			return nil, errors.New("the target switched to another protocol")
		case resp.StatusCode >= http.StatusOK:
			c.limited.N = math.MaxInt64
			return resp, nil
		}
	}
}

// An exchange is one request's use of a connection, and the body of its reply.
type exchange struct {
	conn    *http1Conn
	ctx     context.Context
	forget  func() bool // stops the context from closing the connection, unless it has
	wrote   chan error  // has a value once writing is over
	body    io.Reader
	lastOne bool // the target will close the connection
	ended   atomic.Bool
}

var writeBuffers = sync.Pool{New: func() any { return bufio.NewWriter(nil) }}

func (e *exchange) write(req *http.Request) {
	out := writeBuffers.Get().(*bufio.Writer) //nolint:forcetypeassert // the pool has nothing else
	defer writeBuffers.Put(out)
	defer out.Reset(nil)
	before := e.conn.written.Load()
	out.Reset(e.conn)
	err := req.Write(out)
	if err == nil {
		err = out.Flush()
	}
	if err != nil && e.conn.written.Load() == before { // no reply is coming
		e.conn.close()
	}
	e.wrote <- err
}

func (e *exchange) Read(p []byte) (int, error) {
	n, err := e.body.Read(p)
	if err == nil {
		return n, nil
	}
	whole := errors.Is(err, io.EOF)
	e.end(whole)
	if whole {
		return n, err
	}
	return n, cmp.Or(context.Cause(e.ctx), err)
}

// Close does not read on, as the body of net/http would: a stream may never end.
func (e *exchange) Close() error {
	e.end(false)
	return nil
}

// end keeps the connection only if the request and the reply both passed whole, and nothing follows them.
func (e *exchange) end(whole bool) {
	if e.ended.Swap(true) {
		return
	}
	if e.forget() && whole && !e.lastOne && e.conn.in.Buffered() == 0 && e.wroteAll() {
		e.conn.pool.keep(e.conn)
		return
	}
	e.conn.close()
}

// wroteAll gives the goroutine that writes a large request a moment to say that it is done.
func (e *exchange) wroteAll() bool {
	if len(e.wrote) == 1 {
		return <-e.wrote == nil
	}
	select {
	case err := <-e.wrote:
		return err == nil
	case <-time.After(50 * time.Millisecond):
		return false
	}
}
