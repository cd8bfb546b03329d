package device

import (
	"fmt"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/verbs"
)

// Apply returns the state to which t leads from another, and sets t's attributes in a. It fails with
// a [*verbs.TransitionError] if t cannot start there.
func Apply(t verbs.Transition, from verbs.State, a *verbs.QPAttributes) (verbs.State, error) {
	switch t := t.(type) {
	case verbs.ToInit:
		a.Access, a.QKey = t.Access, t.QKey
		return move(from, verbs.StateInit, verbs.StateReset, verbs.StateInit)
	case verbs.ToRTR:
		a.Path, a.MTU, a.DestQPN, a.RecvPSN = t.Path, t.MTU, t.DestQPN, t.RecvPSN
		a.ResponderDepth, a.MinRNRTimer = t.ResponderDepth, t.MinRNRTimer
		return move(from, verbs.StateRTR, verbs.StateInit)
	case verbs.ToRTS:
		a.SendPSN, a.Timeout, a.RetryCount = t.SendPSN, t.Timeout, t.RetryCount
		a.RNRRetry, a.InitiatorDepth = t.RNRRetry, t.InitiatorDepth
		return move(from, verbs.StateRTS, verbs.StateRTR)
	case verbs.Retune:
		a.Access, a.QKey, a.MinRNRTimer = t.Access, t.QKey, t.MinRNRTimer
		return move(from, from, verbs.StateRTS, verbs.StateSQD)
	case verbs.ToSQD:
		return move(from, verbs.StateSQD, verbs.StateRTS)
	case verbs.Resume:
		return move(from, verbs.StateRTS, verbs.StateSQD, verbs.StateSQE)
	case verbs.ToError:
		return verbs.StateError, nil
	case verbs.ToReset:
		*a = verbs.QPAttributes{}
		return verbs.StateReset, nil
	}
	return from, invalid("a transition is a value such as verbs.ToInit{}, not a %T", t)
}

func move(from, to verbs.State, origins ...verbs.State) (verbs.State, error) {
	if slices.Contains(origins, from) {
		return to, nil
	}
	var names []string
	for _, origin := range origins {
		names = append(names, origin.String())
	}
	reason := fmt.Errorf("%w: this transition starts from %s", verbs.ErrState, strings.Join(names, " or "))
	return from, &verbs.TransitionError{From: from, To: to, Reason: reason}
}
