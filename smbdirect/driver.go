package smbdirect

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/verbena-rdma/verbena/smbdirect/internal/flow"
	"github.com/verbena-rdma/verbena/verbs"
)

const completionBatch = 64

// start hands a negotiated connection to its driver: the one goroutine that takes its completions.
func (c *Conn) start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keepalive.Heard(time.Now())
	c.silence = time.AfterFunc(c.keepalive.Interval, c.checkSilence)
	c.patience = time.AfterFunc(patience, c.losePatience)
	c.pump(flow.Data) // A server cannot send until the client has granted it something.
	go c.drive()
}

func (c *Conn) drive() {
	batch := make([]verbs.Completion, completionBatch)
	for c.life.Err() == nil {
		n, err := c.q.cq.Wait(c.life, batch)
		if err == nil {
			err = c.handle(batch[:n])
		}
		if err != nil {
			c.end(c.explain(err))
		}
		// Whoever the batch has woken is next on this thread, where Wait would go on spinning.
		runtime.Gosched()
	}
	c.mu.Lock()
	c.silence.Stop()
	c.patience.Stop()
	c.mu.Unlock()
	c.release()
}

func (c *Conn) release() {
	c.link.Close()
	c.q.close()
	close(c.released)
}

func (c *Conn) handle(batch []verbs.Completion) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range batch {
		done := &batch[i]
		if err := done.Err(); err != nil {
			return err
		}
		switch done.ID &^ numberMask {
		case receiveID:
			if err := c.received(done); err != nil {
				return violation(err)
			}
			c.keepalive.Heard(time.Now())
		case sendID:
			c.sent(done.ID)
		case awaitedID:
			close(c.awaited[0])
			c.awaited = c.awaited[1:]
		}
	}
	if err := c.postReceives(); err != nil {
		return err
	}
	c.pump(flow.Data)
	c.endIfFlushed()
	return nil
}

// explain returns the reason behind a failed completion's error, and any other error as it is.
func (c *Conn) explain(err error) error {
	if _, failed := errors.AsType[verbs.Status](err); !failed {
		return err
	}
	if err = cmp.Or(c.q.qp.Err(), err); !errors.Is(err, verbs.StatusFlushed) {
		return err
	}
	// The connection has ended, and on iWARP the flush can be ahead of the news.
	select {
	case <-c.link.Done():
		return c.link.Err()
	case <-c.life.Done():
	case <-time.After(linger):
	}
	return err
}

// run posts requests and waits until all are done. However it ends, the device is then done with
// their memory.
func (c *Conn) run(requests []verbs.SendWR) error {
	last := &requests[len(requests)-1]
	last.ID, last.Flags = awaitedID, last.Flags|verbs.Signaled
	done := make(chan struct{})
	c.mu.Lock()
	if _, err := c.q.qp.PostSend(requests...); err != nil {
		c.end(fmt.Errorf("posting a direct transfer: %w", err))
	} else {
		c.awaited = append(c.awaited, done) // Else a later batch's completion would pass for this one's.
	}
	c.mu.Unlock()

	select {
	case <-done:
	case <-c.released:
	}
	if isClosed(done) {
		return nil
	}
	return c.usable()
}

func (c *Conn) checkSilence() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return
	}
	now := time.Now()
	if c.room() == flow.Full {
		c.keepalive.Heard(now) // We leave the peer no credit to speak with.
	}
	switch c.keepalive.Check(now) {
	case flow.Dead:
		c.end(ErrSilent)
		return
	case flow.Probe:
		c.probeDue = true
		c.pump(flow.Data)
	case flow.Wait:
	}
	c.silence.Reset(c.keepalive.Deadline().Sub(now))
}
