//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/verbs"
)

// The ports that every host serves.
const (
	echoPort     = 7100
	datagramPort = 7101
	smbPort      = 7102
	rdsPort      = 7103
	unusedPort   = 7104
)

// workload is one kind of client. Its server is started in [host.open].
type workload struct {
	name      string
	transport verbs.Transport
	run       func(context.Context, *session) error
}

// For RDS, iWARP stands for TCP.
var workloads = []workload{
	{"rc", verbs.RoCE, runOperations},
	{"ud", verbs.RoCE, runDatagrams},
	{"cm", verbs.RoCE, runChurn},
	{"iwarp", verbs.IWARP, runOperations},
	{"iwarp-cm", verbs.IWARP, runChurn},
	{"rds-rdma", verbs.RoCE, runRDS},
	{"rds-tcp", verbs.IWARP, runRDS},
	{"smb-roce", verbs.RoCE, runSMB},
	{"smb-iwarp", verbs.IWARP, runSMB},
}

// session is one visit of a client to a peer: it connects, works and releases all that it took.
type session struct {
	*stack
	peer netip.Addr
	// checked counts the bytes that have been compared.
	checked int
	// until is when it should take its leave. A count of messages would take too long on a busy machine.
	until time.Time
}

const (
	longestSession = 2 * time.Second
	// fastestLane, in bytes a second, keeps the lanes on TCP, which meet no faults, from starving the others.
	fastestLane = 8 << 20
)

func newSession(s *stack, peer netip.Addr) *session {
	return &session{stack: s, peer: peer, until: time.Now().Add(rand.N(longestSession))}
}

// goesOn reports whether there is time for more work. There always is for the first.
func (s *session) goesOn() bool { return s.checked == 0 || time.Now().Before(s.until) }

func (s *session) at(port uint16) netip.AddrPort { return netip.AddrPortFrom(s.peer, port) }

// errCorrupt is the failure that no killed peer excuses.
var errCorrupt = errors.New("wrong data")

func (s *session) compare(what string, got, want []byte) error {
	if bytes.Equal(got, want) {
		s.checked += len(got)
		time.Sleep((time.Duration(len(got)) * time.Second / fastestLane).Truncate(time.Millisecond))
		return nil
	}
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			return fmt.Errorf("%w: byte %d of %d of %s is %#02x, not %#02x", errCorrupt, i, len(want), what, got[i], want[i])
		}
	}
	return fmt.Errorf("%w: %s has %d bytes, not %d", errCorrupt, what, len(got), len(want))
}

// tape is the random bytes that all payloads are cut from. It is the same in every process.
var tape = func() []byte {
	b := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// payload returns from 1 to limit bytes of the tape. Each order of magnitude is about as likely.
func payload(limit int) []byte {
	n := 1 + rand.N(max(limit>>rand.N(12), 1))
	return tape[rand.N(len(tape)-n):][:n:n]
}

// oneIn reports true once in n calls, on average.
func oneIn(n int) bool { return rand.N(n) == 0 }
