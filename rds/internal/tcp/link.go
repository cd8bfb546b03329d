package tcp

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/verbena-rdma/verbena/rds/internal/transport"
)

// link implements [transport.Link]. Run's goroutine reads, and a second one writes.
type link struct {
	t    *Transport
	end  *transport.End
	conn *net.TCPConn
	// work wakes the writer, and resumed a reader that has paused.
	work    chan struct{}
	resumed sync.Cond

	// heard is set by the peer's first header. Until then Linux may yet reset the socket, and lose
	// what its TCP has acknowledged.
	heard bool
	// acks is set if the peer sends and takes RDS acknowledgements.
	acks             bool
	writing, stopped bool
}

// Open implements [transport.Transport].
func (t *Transport) Open(end *transport.End, incoming transport.Request, _ int) (transport.Link, error) {
	l := &link{t: t, end: end, work: make(chan struct{}, 1), resumed: sync.Cond{L: t.Lock}}
	if r, ok := incoming.(*request); ok {
		l.conn = r.conn
	}
	return l, nil
}

// Run implements [transport.Link].
func (l *link) Run(ctx context.Context) error {
	if l.conn == nil {
		if err := l.dial(ctx); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	_ = l.conn.SetKeepAliveConfig(keepAlive) // It fails on a socket that is reset, which reading finds out.
	ctx, stop := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { stop(l.write(ctx)) })
	helpers.Go(func() {
		<-ctx.Done()
		// Shut both ways, the socket acknowledges nothing more, yet gives up what it already has.
		_ = l.conn.CloseWrite()
		stopReceiving(l.conn)
		l.t.Lock.Lock()
		defer l.t.Lock.Unlock()
		l.stopped = true
	})
	err := l.read()
	stop(err)
	helpers.Wait()
	if errors.Is(err, transport.ErrProtocol) {
		return err
	}
	return context.Cause(ctx)
}

func (l *link) dial(ctx context.Context) (err error) {
	dialer := net.Dialer{Timeout: patience}
	l.conn, err = dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(l.end.Local, 0), netip.AddrPortFrom(l.end.Peer, Port))
	if err == nil && !l.end.Leads() {
		return transport.ErrKnocked
	}
	return err
}

// Kick implements [transport.Link].
func (l *link) Kick() {
	l.resumed.Signal()
	if l.due() {
		select {
		case l.work <- struct{}{}:
		default:
		}
	}
}

// due reports whether there is something to write.
func (l *link) due() bool {
	return l.heard && (l.end.Machine.Ready() || l.acks && l.end.Machine.AckDue())
}

// Tick implements [transport.Link].
func (l *link) Tick() { l.Kick() }

// Quiet implements [transport.Link].
func (l *link) Quiet() bool { return l.stopped || !l.writing && !l.due() }

// Close implements [transport.Link].
func (l *link) Close() {
	if l.conn != nil {
		l.conn.Close()
	}
}
