//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// A stream on HTTP/1.1 holds two sockets. So that 10,000 fit in a limit of 20,000
// open files, one in twenty comes over HTTP/2.
func open(l *lab) error {
	guard, err := l.guard(setup{agents: []string{"open"}})
	if err != nil {
		return err
	}
	n, idle := max(1, 10_000 / *shrink), guard.megabytes()
	var mu sync.Mutex
	var held []io.Closer
	defer func() {
		for _, c := range held {
			c.Close()
		}
	}()
	opening := &load{callers: 32, call: func(_ *caller, i int) error {
		stream, err := openStream(guard.address, l.users[i%len(l.users)], i%20 == 0)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		held = append(held, stream)
		return nil
	}}
	if _, err := opening.run(l.ctx, []string{guard.address}, times(n)); err != nil {
		return err
	}
	most := guard.megabytes()
	for range *rounds {
		if err := l.sleep(*length / 3); err != nil {
			return err
		}
		most = max(most, guard.megabytes())
	}
	goroutines, err := guard.goroutines()
	if err == nil && goroutines < n {
		err = fmt.Errorf("only %d goroutines run, so streams have closed", goroutines)
	}
	if err != nil {
		return err
	}
	fmt.Printf("%d streams, 95%% of them on HTTP/1.1, are held in %.0f MB (%.0f MB with none) and %d goroutines. Target %s.\n", n, most, idle, goroutines, verdict(most, 600))
	return nil
}

// openStream returns once the first event has come. Closing the result leaves the stream.
func openStream(address, token string, overH2 bool) (_ io.Closer, err error) {
	c := &caller{address: address}
	var resp *http.Response
	if overH2 {
		resp, err = c.postH2("/agents/open", "application/json", token, streamed, newID())
	} else {
		resp, err = c.post("/agents/open", token, streamed, newID())
	}
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK || resp.Header.Get("Hopguard-Reason") != "" {
		return nil, fmt.Errorf("a stream got %s %s", resp.Status, resp.Header.Get("Hopguard-Reason"))
	}
	_, err = bufio.NewReaderSize(resp.Body, 512).ReadString('\n')
	if overH2 {
		return resp.Body, err
	}
	return c.conn, err
}

// The mix is first hops, delegated hops, whole streams, streams that the caller leaves, and large replies.
func soak(l *lab) error {
	mixed := chained
	mixed.agents = append([]string{"burst", "open", "text1"}, chained.agents...)
	guard, err := l.guard(mixed)
	if err != nil {
		return err
	}
	fmt.Println("| minutes | calls | MB | goroutines |\n|--:|--:|--:|--:|")
	calls, start := 0, time.Now()
	for range 10 {
		hops, err := l.hopTokens(guard)
		if err != nil {
			return err
		}
		first, delegated := l.smallCalls(l.users), l.smallCalls(hops)
		whole, large := sends(1, streamed, l.users, completed, "burst"), sends(1, jsonRPC, l.users, completed, "text1")
		mix := &load{callers: 32, call: func(c *caller, n int) error {
			switch {
			case n%1009 == 0:
				return large.call(c, n)
			case n%101 == 0:
				return whole.call(c, n)
			case n%103 == 0:
				stream, err := openStream(c.address, l.users[n%len(l.users)], false)
				if err != nil {
					return err
				}
				return stream.Close()
			case n%3 == 0:
				return delegated.call(c, n)
			}
			return first.call(c, n)
		}}
		made, err1 := mix.run(l.ctx, []string{guard.address}, during(*soakTime/10))
		memory := guard.megabytes()
		goroutines, err2 := guard.goroutines()
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		calls += len(made)
		fmt.Printf("| %.1f | %d | %.0f | %d |\n", time.Since(start).Minutes(), calls, memory, goroutines)
	}
	return nil
}
