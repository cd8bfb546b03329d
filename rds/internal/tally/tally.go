// Package tally holds the counters of a node. docs/rds.md explains each.
package tally

import "github.com/verbena-rdma/verbena/verbs"

// Counter identifies a counter.
type Counter uint8

// The counters.
const (
	Connects Counter = iota
	ConnectFailures
	ConnectsRaced
	Resets
	Destroyed
	Denied
	Refused
	PeerRestarts
	ProtocolErrors

	Sent
	SentBytes
	Retransmitted
	Canceled
	SendBufferFull
	SendCongested
	Pongs
	PongsDropped
	AcksSent

	Received
	ReceivedBytes
	Duplicates
	NoSocket
	Pauses

	MapsSent
	MapsReceived
	CreditStalls
	CacheRebuilds
	CacheAllocations
	Transfers
	TransfersFailed
	count
)

// Where Linux counts the same thing, the name is that of rds-info.
var names = [count]verbs.Counter{
	Connects:        "conn_established",
	ConnectFailures: "conn_failed",
	ConnectsRaced:   "connect_raced",
	Resets:          "conn_reset",
	Destroyed:       "conn_destroyed",
	Denied:          "conn_denied",
	Refused:         "conn_table_full",
	PeerRestarts:    "peer_restarts",
	ProtocolErrors:  "protocol_errors",

	Sent:           "send_queued",
	SentBytes:      "copy_from_user",
	Retransmitted:  "send_retransmitted",
	Canceled:       "send_canceled",
	SendBufferFull: "send_queue_full",
	SendCongested:  "cong_send_blocked",
	Pongs:          "send_pong",
	PongsDropped:   "send_pong_dropped",
	AcksSent:       "ack_sent",

	Received:      "recv_queued",
	ReceivedBytes: "recv_bytes_added_to_socket",
	Duplicates:    "recv_drop_old_seq",
	NoSocket:      "recv_drop_no_sock",
	Pauses:        "recv_paused",

	MapsSent:         "cong_update_sent",
	MapsReceived:     "cong_update_received",
	CreditStalls:     "tx_throttle",
	CacheRebuilds:    "cache_rebuilds",
	CacheAllocations: "cache_allocs",
	Transfers:        "send_rdma",
	TransfersFailed:  "send_rdma_failed",
}

// Counters is all counters. The node's lock guards them.
type Counters [count]uint64

// Snapshot returns the counters by name.
func (c *Counters) Snapshot() verbs.Counters {
	snapshot := make(verbs.Counters, count)
	for counter, value := range c {
		snapshot[names[counter]] = value
	}
	return snapshot
}
