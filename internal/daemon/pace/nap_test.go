//go:build linux

package pace

import (
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/internal/hostaddr"
	"github.com/verbena-rdma/verbena/internal/roce/udp"
	"github.com/verbena-rdma/verbena/internal/verbstest"
)

// The pauses straddle the end of the nap, where the listening changes hands.
func TestNoWakingIsLost(t *testing.T) {
	bells := verbstest.Must(NewBells())
	defer bells.Close()
	l := bells.Nap(verbstest.Must(udp.Open(udp.Config{Addrs: []netip.Addr{verbstest.Must(hostaddr.FreeLoopback())}})))
	defer l.Close()
	bell := verbstest.Must(bells.Add())
	defer bell.Close()
	relayed := verbstest.Go(func() (any, error) { bells.Relay(l.Wake); return nil, nil })
	defer func() { bells.Stop(); _, _ = relayed() }()

	for round := range 400 {
		var rung atomic.Bool
		heard := make(chan struct{})
		go func() {
			defer close(heard)
			for !rung.Load() {
				l.Wait(time.Time{})
			}
		}()
		time.Sleep(rand.N(2 * napTime))
		if rung.Store(true); round%2 == 0 {
			l.Wake()
		} else {
			verbstest.Must(bell.Write(one))
		}
		select {
		case <-heard:
		case <-verbstest.Context(t).Done():
			t.Fatalf("round %d: the link sleeps on", round)
		}
	}
}
