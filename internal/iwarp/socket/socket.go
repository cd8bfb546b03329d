// Package socket turns TCP connections into ones that never block, for an engine that serves many
// from one loop. On Linux they leave Go's network poller, so that an arrival wakes no thread while
// a goroutine is polling. Elsewhere two goroutines stand behind each.
package socket

import (
	"net"
	"time"
)

// Set serves connections. The caller lets one goroutine at a time use it and its connections, but
// for Wait and Wake.
type Set interface {
	// Adopt takes over tcp, which the caller no longer uses, even after an error.
	Adopt(tcp *net.TCPConn, handler Handler) (Conn, error)
	// Poll calls the handlers of a bounded number of connections, and reports whether it called any.
	Poll() bool
	// Wait blocks until Poll may have something to do, Wake is called or the deadline, unless zero,
	// passes.
	Wait(deadline time.Time)
	// Wake ends the current Wait, or else the next one.
	Wake()
	// Close releases the set, once its connections are closed and no Wait is in progress.
	Close() error
}

// Handler is told what a connection is ready for, and may close it.
type Handler interface {
	// Readable is called while Read has data or an error.
	Readable()
	// Writable is called after a Write that fell short, when another is worth trying.
	Writable()
}

// Conn is a TCP connection that never blocks.
type Conn interface {
	// Read returns what has arrived, which may be nothing. The end of the stream is [io.EOF].
	Read(b []byte) (int, error)
	// Write sends as much of the pieces as there is room for, and keeps no reference to them.
	Write(pieces [][]byte) (int, error)
	// SegmentSize returns how many bytes TCP puts in one segment at present.
	SegmentSize() int
	// SetTOS sets the IP type of service, where the system allows it.
	SetTOS(tos uint8)
	// CloseWrite ends the stream after what has been written.
	CloseWrite()
	// Close releases the connection. Its handler is not called again.
	Close()
}
