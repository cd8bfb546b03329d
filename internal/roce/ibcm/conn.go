package ibcm

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/internal/connect"
	"github.com/verbena-rdma/verbena/internal/roce/ibcm/mad"
	"github.com/verbena-rdma/verbena/verbs"
)

type state uint8

const (
	idle state = iota
	bound
	listening
	resolved
	reqSent
	reqReceived
	repSent
	repReceived
	established
	dreqSent
	dreqReceived
	timeWait
	// answered is kept after a REJ or SIDR_REP, so that a repeated request is not taken as new.
	answered
	finished
)

var stateNames = [...]string{
	idle:         "unbound",
	bound:        "bound",
	listening:    "listening",
	resolved:     "resolved",
	reqSent:      "awaiting the peer's reply",
	reqReceived:  "awaiting Accept or Reject",
	repSent:      "accepted",
	repReceived:  "awaiting Establish",
	established:  "established",
	dreqSent:     "disconnecting",
	dreqReceived: "disconnected by the peer",
	timeWait:     "disconnected",
	answered:     "answered or withdrawn",
	finished:     "over",
}

func (s state) String() string { return stateNames[s] }

// conn is the state behind one ID. It outlives the ID's Close while the peer still needs it.
type conn struct {
	// user is the driver's handle; the machine does not touch it.
	user *id

	state   state
	space   connect.PortSpace
	options connect.Options
	route   connect.Route
	closed  bool

	// holdsPort is false for the passive side, which only borrows its listener's.
	holdsPort bool
	// room is how many more requests a listener may report.
	room int
	// listener is set while this request counts against its backlog.
	listener *conn

	ids mad.IDs
	tid mad.TID
	// ours and theirs are the two sides' offers.
	ours, theirs mad.Offer
	retryCount   int
	ackTimeout   verbs.AckTimeout

	// lastSent is the message to repeat, on a timeout or on the peer's duplicate.
	lastSent []byte
	interval time.Duration
	giveUp   time.Time
	timer    timer
}

// expect fails unless c is in one of the states.
func (c *conn) expect(states ...state) error {
	if slices.Contains(states, c.state) {
		return nil
	}
	return fmt.Errorf("%w: it is %v", connect.ErrState, c.state)
}

func (c *conn) path() verbs.Path {
	return verbs.Path{Source: c.route.Local.Addr(), Dest: c.route.Remote.Addr(), TrafficClass: c.options.TOS}
}

func (c *conn) peer() netip.Addr { return plain(c.route.Remote.Addr()) }

// plain returns the form in which addresses are compared.
func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// leaveBacklog lets the listener report another request.
func (c *conn) leaveBacklog() {
	if c.listener != nil {
		c.listener.room++
		c.listener = nil
	}
}

// knowsPeer reports whether the peer's offer has come and the connection has not ended.
func (c *conn) knowsPeer() bool {
	return c.space == connect.Connected && c.state >= reqReceived && c.state <= dreqReceived
}

func (c *conn) qpAttributes(to verbs.State) (verbs.QPAttributes, error) {
	switch {
	case to != verbs.StateInit && to != verbs.StateRTR && to != verbs.StateRTS:
		return verbs.QPAttributes{}, fmt.Errorf("%w: no attributes lead to %v", verbs.ErrInvalid, to)
	case c.space == connect.Datagram:
		return verbs.QPAttributes{QKey: connect.DatagramQKey}, nil
	case c.knowsPeer():
		return c.negotiated(), nil
	case to == verbs.StateInit:
		return verbs.QPAttributes{}, nil
	default:
		return verbs.QPAttributes{}, c.expect()
	}
}

func (c *conn) negotiated() verbs.QPAttributes {
	a := verbs.QPAttributes{
		Access:         verbs.RemoteWrite,
		Path:           c.path(),
		MTU:            c.route.MTU,
		DestQPN:        c.theirs.QPN,
		RecvPSN:        c.ours.StartingPSN,
		SendPSN:        c.theirs.StartingPSN,
		ResponderDepth: c.theirs.InitiatorDepth,
		InitiatorDepth: c.theirs.ResponderDepth,
		MinRNRTimer:    c.options.MinRNRTimer,
		Timeout:        c.ackTimeout,
		RetryCount:     c.retryCount,
		RNRRetry:       c.theirs.RNRRetry,
	}
	if a.ResponderDepth > 0 {
		a.Access |= verbs.RemoteRead | verbs.RemoteAtomic
	}
	if c.options.HasAckTimeout {
		a.Timeout = c.options.AckTimeout
	}
	return a
}

func (c *conn) transitions(params *connect.Params) ([]verbs.Transition, error) {
	if c.space == connect.Datagram {
		return []verbs.Transition{verbs.ToInit{QKey: connect.DatagramQKey}, verbs.ToRTR{}, verbs.ToRTS{}}, nil
	}
	if c.state <= reqSent {
		return []verbs.Transition{verbs.ToInit{}}, nil
	}
	if err := c.expect(reqReceived, repReceived); err != nil {
		return nil, err
	}
	a := c.negotiated()
	return []verbs.Transition{
		verbs.ToInit{Access: a.Access},
		verbs.ToRTR{
			Path: a.Path, MTU: a.MTU, DestQPN: a.DestQPN, RecvPSN: a.RecvPSN, MinRNRTimer: a.MinRNRTimer,
			ResponderDepth: min(a.ResponderDepth, params.ResponderDepth),
		},
		verbs.ToRTS{
			SendPSN: a.SendPSN, Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry,
			InitiatorDepth: min(a.InitiatorDepth, params.InitiatorDepth),
		},
	}, nil
}

// offer records what the user says of its queue pair.
func (c *conn) offer(params *connect.Params) {
	const maxDepth, maxRetries = 255, 7
	c.ours.QPN, c.ours.FlowControl, c.ours.SRQ = params.QPN, params.FlowControl, params.SRQ
	c.ours.ResponderDepth = min(params.ResponderDepth, maxDepth)
	c.ours.InitiatorDepth = min(params.InitiatorDepth, maxDepth)
	c.ours.RNRRetry = min(params.RNRRetry, maxRetries)
	if c.state == resolved {
		c.retryCount = min(params.RetryCount, maxRetries)
	}
}

// peerParams returns the peer's offer as an event shows it.
func (c *conn) peerParams(privateData []byte) connect.Params {
	return connect.Params{
		PrivateData:    privateData,
		QPN:            c.theirs.QPN,
		ResponderDepth: c.theirs.ResponderDepth,
		InitiatorDepth: c.theirs.InitiatorDepth,
		RetryCount:     c.retryCount,
		RNRRetry:       c.theirs.RNRRetry,
		FlowControl:    c.theirs.FlowControl,
		SRQ:            c.theirs.SRQ,
	}
}
