package verbs

import (
	"fmt"
	"slices"
	"strings"
)

// QPAttributes are the settings of a queue pair. The transitions that set them describe them.
type QPAttributes struct {
	Access         Access
	QKey           QKey
	Path           Path
	MTU            MTU
	DestQPN        QPN
	RecvPSN        PSN
	ResponderDepth int
	MinRNRTimer    RNRTimer
	SendPSN        PSN
	Timeout        AckTimeout
	RetryCount     int
	RNRRetry       int
	InitiatorDepth int
}

// Transition is a change of a queue pair's state, with the attributes that this change sets.
// Attributes that do not apply to the queue pair's type are ignored.
type Transition interface {
	// Apply returns the state that follows from, and updates attributes. It fails with a
	// [*TransitionError] if the transition cannot start there. Devices call it.
	Apply(from State, attributes *QPAttributes) (State, error)
}

// ToInit moves a queue pair from Reset or Init to Init.
type ToInit struct {
	// Access is what peers may do through this queue pair, where a key allows it too.
	Access Access
	// QKey is the key that datagrams must carry (UD).
	QKey QKey
}

// Apply implements [Transition].
func (t ToInit) Apply(from State, a *QPAttributes) (State, error) {
	a.Access, a.QKey = t.Access, t.QKey
	return move(from, StateInit, StateReset, StateInit)
}

// ToRTR moves a queue pair from Init to RTR. UD needs none of its fields.
type ToRTR struct {
	Path Path
	// MTU must be the same on both sides, and fit the path.
	MTU     MTU
	DestQPN QPN
	// RecvPSN is the peer's SendPSN.
	RecvPSN PSN
	// ResponderDepth is how many READs and atomics the peer may have in flight (RC).
	ResponderDepth int
	// MinRNRTimer is how long the peer must wait after finding no receive posted (RC).
	MinRNRTimer RNRTimer
}

// Apply implements [Transition].
func (t ToRTR) Apply(from State, a *QPAttributes) (State, error) {
	a.Path, a.MTU, a.DestQPN, a.RecvPSN = t.Path, t.MTU, t.DestQPN, t.RecvPSN
	a.ResponderDepth, a.MinRNRTimer = t.ResponderDepth, t.MinRNRTimer
	return move(from, StateRTR, StateInit)
}

// ToRTS moves a queue pair from RTR to RTS. UC and UD need SendPSN only.
type ToRTS struct {
	// SendPSN is the number of the first packet sent.
	SendPSN PSN
	Timeout AckTimeout
	// RetryCount, up to 7, is how often a packet is resent after a timeout or sequence error
	// without any progress between. 7 means seven.
	RetryCount int
	// RNRRetry, up to [RNRRetryForever], is how often a message that found no receive is resent.
	RNRRetry int
	// InitiatorDepth is how many READs and atomics may be in flight: at most the peer's
	// ResponderDepth.
	InitiatorDepth int
}

// Apply implements [Transition].
func (t ToRTS) Apply(from State, a *QPAttributes) (State, error) {
	a.SendPSN, a.Timeout, a.RetryCount = t.SendPSN, t.Timeout, t.RetryCount
	a.RNRRetry, a.InitiatorDepth = t.RNRRetry, t.InitiatorDepth
	return move(from, StateRTS, StateRTR)
}

// Retune changes attributes of a queue pair in RTS or SQD and keeps its state.
type Retune struct {
	Access      Access
	QKey        QKey
	MinRNRTimer RNRTimer
}

// Apply implements [Transition].
func (t Retune) Apply(from State, a *QPAttributes) (State, error) {
	a.Access, a.QKey, a.MinRNRTimer = t.Access, t.QKey, t.MinRNRTimer
	return move(from, from, StateRTS, StateSQD)
}

// ToSQD moves a queue pair from RTS to SQD. [EventSQDrained] follows when the sends that had
// begun are complete.
type ToSQD struct{}

// Apply implements [Transition].
func (ToSQD) Apply(from State, _ *QPAttributes) (State, error) {
	return move(from, StateSQD, StateRTS)
}

// Resume moves a queue pair from SQD or SQE back to RTS.
type Resume struct{}

// Apply implements [Transition].
func (Resume) Apply(from State, _ *QPAttributes) (State, error) {
	return move(from, StateRTS, StateSQD, StateSQE)
}

// ToError moves a queue pair from any state to Error, which flushes its queues.
type ToError struct{}

// Apply implements [Transition].
func (ToError) Apply(State, *QPAttributes) (State, error) { return StateError, nil }

// ToReset makes a queue pair as new, with the same number. Outstanding requests end without a
// completion.
type ToReset struct{}

// Apply implements [Transition].
func (ToReset) Apply(_ State, a *QPAttributes) (State, error) {
	*a = QPAttributes{}
	return StateReset, nil
}

func move(from, to State, origins ...State) (State, error) {
	if slices.Contains(origins, from) {
		return to, nil
	}
	var names []string
	for _, origin := range origins {
		names = append(names, origin.String())
	}
	reason := fmt.Errorf("%w: this transition starts from %s", ErrState, strings.Join(names, " or "))
	return from, &TransitionError{From: from, To: to, Reason: reason}
}
