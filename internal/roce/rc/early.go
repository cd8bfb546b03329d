package rc

import (
	"slices"
	"sync"

	"github.com/verbena-rdma/verbena/internal/roce/wire"
	"github.com/verbena-rdma/verbena/verbs"
)

// Bounds on the packets kept, for one queue pair and for a device. Others are dropped, as any
// responder may do with all of them.
const (
	maxEarly    = 512
	maxEarlyAll = 2048
)

// Shelf counts the early packets that the connections of one device keep.
type Shelf struct{ packets int }

// early keeps requests that came after a gap, in order. Once the gap is filled the ACK jumps over
// them, which any requester accepts, and a requester that expects it resends the gap alone.
type early struct {
	shelf   *Shelf
	packets []*keptPacket
}

type keptPacket struct {
	wire.Packet
	room [verbs.MTU4096]byte
}

var keptPackets = sync.Pool{New: func() any { return new(keptPacket) }}

// keep copies p, which is ahead of the expected packet by that many.
func (e *early) keep(p *wire.Packet, ahead int) {
	if ahead > 1<<20 || len(e.packets) == maxEarly || e.shelf.packets == maxEarlyAll || len(p.Payload) > int(verbs.MTU4096) {
		return
	}
	i, duplicate := slices.BinarySearchFunc(e.packets, p.PSN, func(k *keptPacket, psn verbs.PSN) int { return k.PSN.Sub(psn) })
	if duplicate {
		return
	}
	k := keptPackets.Get().(*keptPacket)
	k.Packet, k.Payload = *p, k.room[:copy(k.room[:], p.Payload)]
	e.packets = slices.Insert(e.packets, i, k)
	e.shelf.packets++
}

// release forgets the first n packets.
func (e *early) release(n int) {
	for _, k := range e.packets[:n] {
		keptPackets.Put(k)
	}
	e.packets = slices.Delete(e.packets, 0, n)
	e.shelf.packets -= n
}
