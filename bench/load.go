//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A load is a number of callers, each with one connection and one call at a time.
type load struct {
	callers int
	// call makes the load's nth call, and fails unless the agent's own answer came back.
	call func(c *caller, n int) error
	tls  *tls.Config // nil for plain HTTP
	next atomic.Int64
}

// A caller writes HTTP/1.1 by hand, so that one CPU can keep any contender busy.
type caller struct {
	index   int
	conn    net.Conn
	in      *bufio.Reader
	out     []byte
	body    bytes.Buffer
	address string
	tls     *tls.Config
}

// sends is the usual load: users take turns to send a new message to the agents.
func sends(callers int, d dialect, tokens []string, want string, agents ...string) *load {
	return &load{callers: callers, call: func(c *caller, n int) error {
		// The second term moves each user on to another agent when the counts share a factor.
		path := "/agents/" + agents[(n+n/len(tokens))%len(agents)] + d.path
		resp, err := c.post(path, tokens[n%len(tokens)], d, newID())
		if err != nil {
			return err
		}
		return c.read(resp, want)
	}}
}

func (c *caller) post(path, token string, d dialect, id string) (_ *http.Response, err error) {
	if d.path == grpcPath {
		return c.postH2(grpcPath, "application/grpc", token, d, id)
	}
	if c.conn == nil {
		if c.conn, err = net.Dial("tcp", c.address); err != nil {
			return nil, err
		}
		if c.tls != nil {
			c.conn = tls.Client(c.conn, c.tls)
		}
		c.in = bufio.NewReader(c.conn)
	}
	c.out = fmt.Appendf(c.out[:0], "POST %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\nA2A-Version: %s\r\n%sContent-Length: %d\r\n\r\n",
		path, c.address, token, d.version, d.headers, d.request.size())
	c.out = d.request.fill(c.out, id)
	if err := c.conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return nil, err
	}
	if _, err := c.conn.Write(c.out); err != nil {
		return nil, err
	}
	return http.ReadResponse(c.in, nil)
}

// h2 carries many callers on one connection, as gRPC clients and balancers do.
var h2 = func() *http.Transport {
	t := &http.Transport{Protocols: new(http.Protocols), ResponseHeaderTimeout: time.Minute}
	t.Protocols.SetUnencryptedHTTP2(true)
	return t
}()

func (c *caller) postH2(path, contentType, token string, d dialect, id string) (*http.Response, error) {
	req, err := http.NewRequest(http.MethodPost, "http://"+c.address+path, bytes.NewReader(d.request.fill(nil, id)))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Content-Type": {contentType}, "Te": {"trailers"}, "Authorization": {"Bearer " + token}, "A2a-Version": {d.version}}
	return h2.RoundTrip(req)
}

// read takes a whole reply. A refusal is quick, and must never count as a call.
func (c *caller) read(resp *http.Response, want string) error {
	defer resp.Body.Close()
	c.body.Reset()
	if _, err := c.body.ReadFrom(resp.Body); err != nil {
		return err
	}
	if resp.StatusCode/100 != 2 || !bytes.Contains(c.body.Bytes(), []byte(want)) {
		return fmt.Errorf("a call got %s %s: %.400q", resp.Status, resp.Header.Get("Hopguard-Reason"), c.body.Bytes())
	}
	return nil
}

func (c *caller) close() {
	if c.conn != nil {
		c.conn.Close()
	}
}

// run calls for as long as more says, taking the addresses in turn, and returns each call's time, sorted.
func (d *load) run(ctx context.Context, addresses []string, more func() bool) ([]time.Duration, error) {
	var mu sync.Mutex
	var all []time.Duration
	group, ctx := errgroup.WithContext(ctx)
	for i := range d.callers {
		group.Go(func() error {
			c := &caller{index: i, address: addresses[i%len(addresses)], tls: d.tls}
			defer c.close()
			var times []time.Duration
			for ctx.Err() == nil && more() {
				start := time.Now()
				if err := d.call(c, int(d.next.Add(1))); err != nil {
					return err
				}
				times = append(times, time.Since(start))
			}
			mu.Lock()
			defer mu.Unlock()
			all = append(all, times...)
			return ctx.Err()
		})
	}
	err := group.Wait()
	slices.Sort(all)
	return all, err
}

func during(d time.Duration) func() bool {
	end := time.Now().Add(d)
	return func() bool { return time.Now().Before(end) }
}

func times(n int) func() bool {
	var made atomic.Int64
	return func() bool { return made.Add(1) <= int64(n) }
}
