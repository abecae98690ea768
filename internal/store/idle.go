package store

import (
	"errors"
	"os"
)

// An idler waits until the process has nothing else to do. The queue uses it to
// let all who are about to commit join one group, without waiting for a timer.
//
// runtime.Gosched is not enough. It returns before Go has looked at the network,
// which Go does only once it has no goroutine to run. So wait writes a byte to a
// pipe and waits for it to be read. Go finds that byte when it looks at the network,
// together with every request and reply that has come in.
type idler struct {
	r, w    *os.File
	arrived chan struct{}
}

func newIdler() (*idler, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	i := &idler{r, w, make(chan struct{})}
	go i.read()
	return i, nil
}

func (i *idler) read() {
	defer close(i.arrived)
	b := make([]byte, 1)
	for {
		if _, err := i.r.Read(b); err != nil {
			return
		}
		i.arrived <- struct{}{}
	}
}

// wait returns at once if the pipe has failed, which only makes groups smaller.
func (i *idler) wait() {
	if _, err := i.w.WriteString("."); err == nil {
		<-i.arrived
	}
}

func (i *idler) close() error { return errors.Join(i.w.Close(), i.r.Close()) }
