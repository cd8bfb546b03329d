package inbox

import "time"

// Bell implements the Wait and Wake of a [link.Link]. It works under testing/synctest.
type Bell struct {
	rung  chan struct{}
	timer *time.Timer
}

// NewBell returns a bell that has not rung.
func NewBell() *Bell { return &Bell{rung: make(chan struct{}, 1)} }

// Wait blocks until Wake is called or the deadline, unless zero, passes.
func (b *Bell) Wait(deadline time.Time) {
	if deadline.IsZero() {
		<-b.rung
		return
	}
	if b.timer == nil {
		b.timer = time.NewTimer(time.Until(deadline))
	} else {
		b.timer.Reset(time.Until(deadline))
	}
	select {
	case <-b.rung:
		b.timer.Stop()
	case <-b.timer.C:
	}
}

// Wake ends the current Wait, or else the next one.
func (b *Bell) Wake() {
	select {
	case b.rung <- struct{}{}:
	default:
	}
}
