//go:build !linux

package tcp

import (
	"net"
	"time"
)

// unacknowledged cannot ask this system, and counts what is written as delivered.
func unacknowledged(*net.TCPConn, int64) int64 { return 0 }

// stopReceiving makes reads end soon. Shutting the socket down would discard what has arrived.
func stopReceiving(conn *net.TCPConn) {
	_ = conn.SetReadDeadline(time.Now().Add(time.Second))
}
