// Package cm connects queue pairs by IP address and port, as Linux's rdma_cm does, and
// interoperates with it. It holds no transport: the device says how connections are made.
//
//	client                                         server
//	                                               Listen
//	Dial ────────────── request ─────────────────▶ Listener.Next
//	  ├─ *RejectError ◀─ reject ────────────────── Request.Reject
//	  │               ◀─ reply ─────────────────── Request.Accept
//	  └─ *Conn ───────── ready ──────────────────▶   └─ *Conn
//	Conn.Disconnect ──── disconnect ─────────────▶ Conn.Done
//	  └─ returns ◀────── confirm ─────────────────
//
// [Dial] and [Request.Accept] take an RC queue pair in Reset or Init and make all its transitions,
// access rights included. The peer may send as soon as it is connected, so move the queue pair to
// Init and post receives first. When the connection ends, from either side, the queue pair goes to
// Error, which flushes its work. It stays the caller's to close.
//
// [ListenDatagram] and [Resolve] look up a UD queue pair by port in the same way, on RoCE.
//
// Every method is safe for concurrent use. Nothing is authenticated or encrypted.
package cm
