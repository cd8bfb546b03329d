package rds

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"
)

// Close closes the sockets as [Socket.Close] does, ends the connections, and waits for the node's
// goroutines. Afterwards the node holds no memory.
func (n *Node) Close() error { return n.close() }

func (n *Node) shutDown() (err error) {
	linger, cancel := context.WithTimeout(context.Background(), n.config.Linger)
	defer cancel()
	n.mu.Lock()
	n.err = cmp.Or(n.err, net.ErrClosed)
	sockets := slices.Collect(maps.Values(n.sockets))
	for _, s := range sockets {
		s.shut()
	}
	for _, s := range sockets {
		err = cmp.Or(err, s.finish(linger))
	}
	n.sendLastAcks(linger)
	n.stop()
	n.mu.Unlock()

	close(n.stopTicks)
	n.busy.Wait()
	n.workers.Close()
	n.transport.Close()
	n.stopLogging()
	n.chores.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.outbound.Close()
	n.inbound.Close()
	if n.usesRDMA() {
		err = cmp.Or(err, n.pd.Close())
	}
	return err
}

// sendLastAcks waits a little for the links to fall quiet, so that peers learn what has arrived.
func (n *Node) sendLastAcks(linger context.Context) {
	const pause, patience = time.Millisecond, 250
	for _, c := range n.conns {
		c.Machine.Tick()
		c.kick()
	}
	for range patience {
		quiet := true
		for _, c := range n.conns {
			quiet = quiet && (c.state() != StateUp || c.attempt.link.Quiet())
		}
		if quiet || linger.Err() != nil {
			return
		}
		n.mu.Unlock()
		time.Sleep(pause)
		n.mu.Lock()
	}
}

// Close discards the unread datagrams, and waits up to Config.Linger for the written ones to be
// acknowledged. It fails with [ErrDiscarded] if some were not. Afterwards neither the device nor a
// peer touches the memory of the socket's regions and transfers.
func (s *Socket) Close() error {
	linger, cancel := context.WithTimeout(context.Background(), s.node.config.Linger)
	defer cancel()
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	first := !s.closed
	s.shut()
	// A later call finishes too: the first may still linger, with the regions open.
	if err := s.finish(linger); first {
		return err
	}
	return nil
}

// shut ends reads and writes.
func (s *Socket) shut() {
	s.closed = true
	for s.queue.Len() > 0 {
		s.consume(s.queue.Pop().payload)
	}
	s.readable.setDeadline(time.Time{})
	s.writable.setDeadline(time.Time{})
	s.wakeAll()
}

// finish lingers, and releases what is left of a socket that is shut.
func (s *Socket) finish(linger context.Context) error {
	if await(linger, &s.writable.Cond, func() bool { return s.unsettled == 0 }) != nil {
		if canceled := s.cancel(netip.AddrPort{}); canceled > 0 {
			s.lost = fmt.Errorf("%d datagrams %w; call Flush first, or raise Config.Linger", canceled, ErrDiscarded)
		}
	}
	for _, region := range s.regions {
		region.release()
	}
	for mr := range s.transfers {
		mr.Close()
	}
	if s.node.sockets[s.local] == s {
		delete(s.node.sockets, s.local)
	}
	return s.opError("close", s.lost)
}
