//go:build !race

package icrc

import (
	"sync"
	"sync/atomic"
	"testing"
)

// A program may write to memory while a peer READs it. The data is then undefined, but the packet
// must not be discarded for its ICRC.
func TestFillSumsWhatItCopied(t *testing.T) {
	payload, packet := make([]byte, 4092), make([]byte, bthSize+4092+Size)
	var stop atomic.Bool
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop.Store(true)
	writer.Go(func() {
		for i := 0; !stop.Load(); i += 61 {
			payload[i%len(payload)]++
		}
	})
	prefix := NewPrefix(overIPv4.source, overIPv4.dest)
	for range 30000 {
		prefix.Fill(packet, bthSize, payload)
		if _, ok := prefix.Check(packet, 0, true); !ok {
			t.Fatal("the ICRC is not that of the packet")
		}
	}
}
