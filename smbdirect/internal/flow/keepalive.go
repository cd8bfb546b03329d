package flow

import "time"

// After an interval of silence, probes go out a quarter interval apart. Linux's client answers only
// every second one, and a peer that is withholding credits needs an interval of its own to speak.
const (
	probes            = 5
	probesPerInterval = 4
)

// Verdict is what a [Keepalive] makes of the peer's silence.
type Verdict uint8

// The verdicts.
const (
	Wait Verdict = iota
	Probe
	Dead
)

// Keepalive decides when to probe a silent peer and when to give it up.
type Keepalive struct {
	Interval time.Duration
	deadline time.Time
	probed   int
}

// Heard notes a sign of life. It also starts the machine.
func (k *Keepalive) Heard(now time.Time) { k.deadline, k.probed = now.Add(k.Interval), 0 }

// Deadline returns when Check is next due.
func (k *Keepalive) Deadline() time.Time { return k.deadline }

// Check judges the silence up to now.
func (k *Keepalive) Check(now time.Time) Verdict {
	switch {
	case now.Before(k.deadline):
		return Wait
	case k.probed == probes:
		return Dead
	}
	k.probed++
	k.deadline = now.Add(k.Interval / probesPerInterval)
	return Probe
}
