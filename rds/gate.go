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

// block notes in a set that s has a writer to wake.
func block(set *map[*Socket]struct{}, s *Socket) {
	if *set == nil {
		*set = map[*Socket]struct{}{}
	}
	(*set)[s] = struct{}{}
}

func wakeWriters(set map[*Socket]struct{}) {
	for s := range set {
		s.writable.Broadcast()
	}
	clear(set)
}
