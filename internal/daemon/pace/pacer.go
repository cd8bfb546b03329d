//go:build linux

// Package pace decides how the daemon's engine waits for work: whether it spins, and how it sleeps
// and is woken. With two programs and a daemon on few processors, that is most of the latency.
package pace

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A yield that takes hogTime has gone to a thread that keeps the processor for its whole slice.
	hogTime = 400 * time.Microsecond
	// The engine then does not spin for a while, which doubles as long as that goes on.
	minTruce = 2 * time.Millisecond
	maxTruce = 500 * time.Millisecond
)

// Pacer decides whether the idle engine spins or sleeps.
//
// Spinning is several times faster, if the engine and the programs that poll can hand a processor
// to each other by yielding. But some programs spin on memory and never yield. Behind one of those,
// an engine that is awake waits for milliseconds, whereas one that sleeps is woken ahead of it.
type Pacer struct {
	truce time.Duration
	until time.Time
}

// Yield lets other threads run, and reports whether the engine should go on spinning.
func (p *Pacer) Yield() bool {
	start := time.Now()
	if start.Before(p.until) {
		return false
	}
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	if took := time.Since(start); took >= hogTime {
		if start.Sub(p.until) > p.truce {
			p.truce = 0
		}
		p.truce = min(max(2*p.truce, minTruce), maxTruce)
		p.until = start.Add(took + p.truce)
	}
	return true
}
