// Package tcp carries RDS connections on TCP, as Linux's rds_tcp does: whole messages, each behind
// its header, on a stream that the lower address has opened.
//
// Linux sends no acknowledgements on TCP and takes TCP's own for them. So we hold what we send to
// it until our kernel has seen it acknowledged, and read a broken socket to its end. Two Verbena
// nodes recognise each other by their first header, and acknowledge as they do on RDMA.
package tcp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/verbena-rdma/verbena/rds/internal/transport"
)

const (
	// Port is where every RDS host listens.
	Port = 16385
	// patience bounds a dial, and the wait for a peer's first header.
	patience = 10 * time.Second
	// acceptPause follows a failed accept, which mostly means a lack of file descriptors.
	acceptPause = 100 * time.Millisecond
)

// keepAlive has Linux's values.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 5 * time.Second, Count: 5}

// Transport implements [transport.Transport].
type Transport struct {
	transport.Host
	listeners map[netip.Addr]*net.TCPListener
	running   sync.WaitGroup
}

// New listens on addrs.
func New(host transport.Host, addrs []netip.Addr) (*Transport, error) {
	t := &Transport{Host: host, listeners: map[netip.Addr]*net.TCPListener{}}
	for _, addr := range addrs {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, Port)))
		if err != nil {
			t.Close()
			return nil, fmt.Errorf("%w; each node needs an address of this machine to itself, and rds_tcp takes all", err)
		}
		t.listeners[addr] = listener
	}
	return t, nil
}

// Start implements [transport.Transport].
func (t *Transport) Start() {
	for addr, listener := range t.listeners {
		t.running.Go(func() { t.listen(addr, listener) })
	}
}

func (t *Transport) listen(local netip.Addr, listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		peer, _ := conn.RemoteAddr().(*net.TCPAddr)
		t.Incoming(&request{conn, transport.Route{Local: local, Peer: peer.AddrPort().Addr().Unmap()}})
	}
}

// Close implements [transport.Transport].
func (t *Transport) Close() {
	for _, listener := range t.listeners {
		listener.Close()
	}
	t.running.Wait()
}

// request implements [transport.Request].
type request struct {
	conn  *net.TCPConn
	route transport.Route
}

func (r *request) Route() transport.Route { return r.route }
func (r *request) Knock() bool            { return r.route.Leads() }

func (r *request) Reject(bool) {
	_ = r.conn.SetLinger(0) // A reset leaves no TIME-WAIT behind, and a plain close will do too.
	r.conn.Close()
}
