package rds

import (
	"context"
	"sync"
	"time"
)

// gate is where the readers or the writers of a socket wait, until a deadline.
type gate struct {
	sync.Cond
	expired bool
	timer   *time.Timer
}

func (g *gate) setDeadline(deadline time.Time) {
	if g.timer != nil {
		g.timer.Stop()
	}
	g.expired, g.timer = false, nil
	if deadline.IsZero() {
		return
	}
	left := time.Until(deadline)
	if left <= 0 {
		g.expire()
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(left, func() {
		g.L.Lock()
		defer g.L.Unlock()
		if g.timer == timer {
			g.expire()
		}
	})
	g.timer = timer
}

func (g *gate) expire() {
	g.expired = true
	g.Broadcast()
}

// await waits on cond, whose lock is held, until done or the end of ctx.
func await(ctx context.Context, cond *sync.Cond, done func() bool) error {
	if done() {
		return nil
	}
	defer context.AfterFunc(ctx, func() {
		cond.L.Lock()
		defer cond.L.Unlock()
		cond.Broadcast()
	})()
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		cond.Wait()
	}
	return nil
}

// waiters counts, for each socket, the writers that wait for a port to clear.
type waiters map[*Socket]int

// wait has a writer of s wait until anything wakes it.
func (w *waiters) wait(s *Socket) {
	if *w == nil {
		*w = waiters{}
	}
	(*w)[s]++
	s.writable.Wait()
	if (*w)[s]--; (*w)[s] == 0 {
		delete(*w, s)
	}
}

func (w *waiters) wake() {
	for s := range *w {
		s.writable.Broadcast()
	}
}
