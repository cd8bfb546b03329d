package verbs

import (
	"errors"
	"fmt"
	"net"
)

// The kinds of error that calls return, for [errors.Is]. The message adds the particulars. What a
// device or a type of queue pair cannot do matches [errors.ErrUnsupported].
var (
	// ErrClosed means that the object or its device is closed. It also matches [net.ErrClosed].
	ErrClosed error = closedError{}
	// ErrInvalid means that an argument makes no sense.
	ErrInvalid = errors.New("invalid argument")
	// ErrState means that the queue pair's state does not allow the call.
	ErrState = errors.New("wrong queue pair state")
	// ErrBusy means that other objects still use the one being closed.
	ErrBusy = errors.New("still in use")
	// ErrQueueFull means that a work queue is full until earlier requests complete.
	ErrQueueFull = errors.New("work queue is full")
	// ErrOverrun means that a completion queue was full when a completion came.
	ErrOverrun = errors.New("completion queue overran")
)

type closedError struct{}

func (closedError) Error() string { return "use of a closed RDMA object" }
func (closedError) Unwrap() error { return net.ErrClosed }

// LimitError is a request past one of a device's [Limits], a queue's own sizes or a protocol's bounds.
type LimitError struct {
	// Limit names the limit: by its field if it has one, such as "Limits.QueueDepth".
	Limit          string
	Requested, Max int
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("%d is past the limit of %d (%s)", e.Requested, e.Max, e.Limit)
}

// TransitionError is a refused change of a queue pair's state.
type TransitionError struct {
	From, To State
	Reason   error
}

func (e *TransitionError) Error() string { return fmt.Sprintf("%v to %v: %v", e.From, e.To, e.Reason) }
func (e *TransitionError) Unwrap() error { return e.Reason }

// WorkError explains why a queue pair failed, as the side that holds it saw it.
type WorkError struct {
	QPN QPN
	// Work names the operation, such as "WRITE 7" or "incoming READ".
	Work string
	// Status is the class of the failure, and matches with [errors.Is].
	Status Status
	// Reason is the check that failed.
	Reason error
}

func (e *WorkError) Error() string {
	return fmt.Sprintf("QP %v: %s: %v: %v", e.QPN, e.Work, e.Status, e.Reason)
}

func (e *WorkError) Unwrap() []error { return []error{e.Status, e.Reason} }

// name returns the name of an enumerated value, or its number if it has none.
func name[T ~uint8](names []string, value T) string {
	if int(value) < len(names) && names[value] != "" {
		return names[value]
	}
	return fmt.Sprintf("%T(%d)", value, uint8(value))
}
