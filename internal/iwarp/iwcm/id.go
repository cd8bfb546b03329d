package iwcm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/verbena-rdma/verbena/internal/connect"
	"github.com/verbena-rdma/verbena/internal/iwarp/engine"
	"github.com/verbena-rdma/verbena/internal/iwarp/mpa"
	"github.com/verbena-rdma/verbena/verbs"
)

type state string

const (
	idle        state = ""
	bound       state = "bound"
	listening   state = "listening"
	resolved    state = "resolved"
	dialing     state = "dialing"
	requested   state = "awaiting an answer"
	joining     state = "awaiting the peer's first message"
	established state = "established"
	over        state = "over"
)

const remoteAccess = verbs.RemoteRead | verbs.RemoteWrite

// id implements [connect.ID]. The manager's lock guards it.
type id struct {
	manager *Manager
	handler connect.Handler
	options connect.Options
	route   connect.Route
	state   state
	// closed is true once its user has closed it.
	closed bool

	// Each of these is set in the states that need it.
	port       *port
	stopDialer context.CancelFunc
	request    *request
	conn       *engine.Conn
}

// do runs a call under the lock, if the ID is open and in one of the states.
func (i *id) do(call func() error, states ...state) error {
	i.manager.mu.Lock()
	defer i.manager.mu.Unlock()
	if i.manager.closed || i.closed {
		return verbs.ErrClosed
	}
	if len(states) > 0 && !slices.Contains(states, i.state) {
		if i.state == idle {
			return fmt.Errorf("%w: it has no address yet", connect.ErrState)
		}
		return fmt.Errorf("%w: it is %s", connect.ErrState, i.state)
	}
	return call()
}

// emit queues an event for the ID's handler.
func (i *id) emit(event connect.Event) { i.manager.later(func() { i.deliver(event) }) }

// deliver calls the handler, on the manager's goroutine.
func (i *id) deliver(event connect.Event) {
	i.manager.mu.Lock()
	handler, closed, route := i.handler, i.closed, i.route
	i.manager.mu.Unlock()
	if !closed {
		i.manager.config.Logger.Debug("CM event", "type", event.Type, "local", route.Local, "remote", route.Remote)
		event.ID = i
		handler(event)
	}
}

func (i *id) SetHandler(handler connect.Handler) {
	i.manager.mu.Lock()
	defer i.manager.mu.Unlock()
	i.handler = handler
}

func (i *id) Options() connect.Options {
	i.manager.mu.Lock()
	defer i.manager.mu.Unlock()
	return i.options
}

func (i *id) SetOptions(options connect.Options) error {
	if options.MTU != 0 {
		return fmt.Errorf("%w: on iWARP it is TCP that finds the path MTU", errors.ErrUnsupported)
	}
	return i.do(func() error {
		i.options = options
		return nil
	})
}

func (i *id) Route() connect.Route {
	i.manager.mu.Lock()
	defer i.manager.mu.Unlock()
	return i.route
}

// QPAttributes has little to say, since the device itself takes the queue pair to RTS.
func (i *id) QPAttributes(verbs.State) (verbs.QPAttributes, error) {
	return verbs.QPAttributes{Access: remoteAccess}, i.do(func() error { return nil })
}

func (i *id) Transitions(connect.Params) ([]verbs.Transition, error) {
	return []verbs.Transition{verbs.ToInit{Access: remoteAccess}}, i.do(func() error { return nil })
}

func (i *id) Establish() error { return i.do(func() error { return nil }, joining, established) }

func (i *id) Disconnect() error {
	return i.do(func() error {
		i.disconnect()
		return nil
	}, joining, established, over)
}

func (i *id) disconnect() {
	if i.conn != nil {
		_ = i.manager.config.Adapter.Do(func() error { // The adapter closes after the manager.
			i.conn.Disconnect()
			return nil
		})
	}
}

func (i *id) Close() error {
	i.manager.mu.Lock()
	defer i.manager.mu.Unlock()
	i.release()
	i.closed = true
	return nil
}

// release ends whatever the ID is doing.
func (i *id) release() {
	if i.stopDialer != nil {
		i.stopDialer()
	}
	if i.request != nil {
		i.refuse(nil)
	}
	i.unbind()
	i.disconnect()
	i.state, i.conn = over, nil
	delete(i.manager.ids, i)
}

// offer checks what the user brings, for a frame that has room for so much private data.
func (i *id) offer(params *connect.Params, room int) (mpa.Offer, error) {
	config := &i.manager.config
	if err := connect.CheckPrivateData(params.PrivateData, room); err != nil {
		return mpa.Offer{}, err
	}
	most := config.Adapter.Info().Limits.ReadDepth
	if depth := max(params.ResponderDepth, params.InitiatorDepth); depth > most {
		return mpa.Offer{}, &verbs.LimitError{Limit: "Limits.ReadDepth", Requested: depth, Max: most}
	}
	offer := mpa.Offer{
		CRC: config.CRC, IRD: max(params.ResponderDepth, 0), ORD: max(params.InitiatorDepth, 0),
		PrivateData: slices.Clone(params.PrivateData),
	}
	return offer, config.Adapter.Do(func() error { return config.Engine.Check(params.QPN) })
}

// peerParams returns what a frame says of its sender. One without depths sets no bound on ours.
func (m *Manager) peerParams(frame *mpa.Frame) connect.Params {
	most := m.config.Adapter.Info().Limits.ReadDepth
	params := connect.Params{PrivateData: frame.PrivateData, ResponderDepth: most, InitiatorDepth: most}
	if frame.Enhanced {
		params.ResponderDepth, params.InitiatorDepth = min(frame.IRD, most), min(frame.ORD, most)
	}
	return params
}

// join gives tcp to the engine. peer goes with the event that follows.
func (i *id) join(tcp *net.TCPConn, setup *engine.Setup, peer connect.Params) error {
	m := i.manager
	setup.Path = verbs.Path{Source: i.route.Local.Addr(), Dest: i.route.Remote.Addr(), TrafficClass: i.options.TOS}
	setup.Patience = m.config.Timeout
	setup.OnReady = func() {
		m.later(func() {
			if i.move(joining, established) {
				i.deliver(connect.Event{Type: connect.EventEstablished, Peer: peer})
			}
		})
	}
	setup.OnEnd = func(err error) { m.later(func() { i.ended(err) }) }
	i.state = over
	return m.config.Adapter.Do(func() (err error) {
		if i.conn, err = m.config.Engine.Connect(tcp, setup); err == nil {
			i.state = joining
		}
		return err
	})
}

// move changes the state, if it is from.
func (i *id) move(from, to state) bool {
	return i.do(func() error {
		i.state = to
		return nil
	}, from) == nil
}

// ended reports the end of the engine's connection, on the manager's goroutine.
func (i *id) ended(err error) {
	switch {
	case i.move(established, over):
		i.deliver(connect.Event{Type: connect.EventDisconnected, Err: err})
	case !i.move(joining, over):
	case err == nil:
		i.deliver(withdrawal)
	default:
		i.deliver(failure(err))
	}
}

// withdrawal says that the initiator has left before set-up was over.
var withdrawal = connect.Event{Type: connect.EventRejected, Reason: connect.ReasonTimeout}

// failure returns the event of a set-up that has failed with err.
func failure(err error) connect.Event {
	if errors.Is(err, connect.ErrTimeout) || errors.Is(err, connect.ErrNoRoute) {
		return connect.Event{Type: connect.EventUnreachable, Err: err}
	}
	return connect.Event{Type: connect.EventConnectError, Err: err}
}
