package device

import (
	"cmp"

	"github.com/verbena-rdma/verbena/verbs"
)

const (
	maxNumber = 1<<24 - 1
	maxCode   = 31
	maxRetry  = 7
)

// Modify implements [verbs.QP].
func (qp *QP) Modify(transitions ...verbs.Transition) error {
	return qp.do(func() error {
		for _, t := range transitions {
			if t == nil {
				return invalid("a transition is nil")
			}
			if err := qp.transition(t); err != nil {
				return err
			}
		}
		return nil
	})
}

func (qp *QP) transition(t verbs.Transition) error {
	// Requests posted before this call are treated as such, though their doorbell is unanswered.
	qp.kick()
	from, next := qp.work.State(), qp.work.Attr
	to, err := t.Apply(from, &next)
	if err != nil {
		return err
	}
	if err = checkAttributes(&next, &qp.context.adapter.info.Limits); err == nil {
		err = qp.endpoint.Prepare(to, &next)
	}
	if err != nil {
		return &verbs.TransitionError{From: from, To: to, Reason: err}
	}
	// No poster that saw the old state is still at work when the queues are emptied.
	qp.sendMu.Lock()
	qp.receives.mu.Lock()
	qp.work.Attr = next
	qp.work.SetState(to)
	qp.receives.mu.Unlock()
	qp.sendMu.Unlock()
	qp.kick()
	return nil
}

func checkAttributes(a *verbs.QPAttributes, limits *verbs.Limits) error {
	return cmp.Or(
		about("DestQPN", within("24 bits", int(a.DestQPN), maxNumber)),
		about("RecvPSN", within("24 bits", int(a.RecvPSN), maxNumber)),
		about("SendPSN", within("24 bits", int(a.SendPSN), maxNumber)),
		about("MinRNRTimer", within("5 bits", int(a.MinRNRTimer), maxCode)),
		about("Timeout", within("5 bits", int(a.Timeout), maxCode)),
		about("RetryCount", within("3 bits", a.RetryCount, maxRetry)),
		about("RNRRetry", within("3 bits", a.RNRRetry, maxRetry)),
		about("ResponderDepth", within("Limits.ReadDepth", a.ResponderDepth, limits.ReadDepth)),
		about("InitiatorDepth", within("Limits.ReadDepth", a.InitiatorDepth, limits.ReadDepth)))
}
