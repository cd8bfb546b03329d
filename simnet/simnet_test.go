package simnet_test

import (
	"bytes"
	"crypto/rand"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbena-rdma/verbena/faults"
	"github.com/verbena-rdma/verbena/roce"
	"github.com/verbena-rdma/verbena/simnet"
	"github.com/verbena-rdma/verbena/verbs"
)

func pair(t *testing.T, network *simnet.Network) (client, server end) {
	client, server = open(network), open(network)
	t.Cleanup(func() { client.device.Close(); server.device.Close() })
	connect(t.Context(), client, server)
	return client, server
}

func (e end) region(size int) verbs.MR {
	data := make([]byte, size)
	must(rand.Read(data))
	return must(e.qp.PD().Register(data, verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead|verbs.RemoteAtomic))
}

func (e end) do(t *testing.T, op verbs.Opcode, local verbs.MR, remote verbs.Remote) verbs.Status {
	must(e.qp.PostSend(verbs.SendWR{Op: op, Buffers: []verbs.Buffer{local.Buffer()}, Remote: remote}))
	return e.wait(t.Context()).Status
}

func TestObserverNamesEveryPacket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := simnet.New(simnet.Config{Latency: time.Microsecond})
		var kinds []simnet.Kind
		network.Observe(simnet.Match{}, func(p simnet.Packet) { kinds = append(kinds, p.Kind) })
		client, server := pair(t, network)
		local, remote := client.region(8), server.region(8).Remote()
		for _, op := range []verbs.Opcode{verbs.OpWrite, verbs.OpRead, verbs.OpFetchAdd} {
			client.do(t, op, local, remote)
		}
		time.AfterFunc(100*time.Microsecond, func() {
			must(server.qp.PostRecv(verbs.RecvWR{Buffers: []verbs.Buffer{server.region(8).Buffer()}}))
		})
		client.do(t, verbs.OpSend, local, remote)
		client.do(t, verbs.OpWrite, local, remote.Add(8))
		synctest.Wait()
		want := []simnet.Kind{
			simnet.REQ, simnet.REP, simnet.RTU, simnet.Write, simnet.ACK, simnet.ReadRequest, simnet.ReadResponse,
			simnet.Atomic, simnet.AtomicACK, simnet.Send, simnet.RNR, simnet.Send, simnet.ACK, simnet.Write, simnet.NAK,
		}
		if !slices.Equal(kinds, want) {
			t.Errorf("saw %v\nwant %v", kinds, want)
		}
	})
}

func TestEveryByteCrossesABadNetwork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := simnet.New(simnet.Config{
			Faults: must(faults.Parse("loss=10%,duplicate=5%,reorder=5%,corrupt=2%,delay=1ms,jitter=200us,seed=7")), MTU: 1500,
		})
		client, server := pair(t, network)
		sent, remote, back := client.region(1<<20), server.region(1<<20).Remote(), client.region(1<<20)
		wrote, read := client.do(t, verbs.OpWrite, sent, remote), client.do(t, verbs.OpRead, back, remote)
		if wrote != verbs.StatusSuccess || read != verbs.StatusSuccess || !bytes.Equal(sent.Buffer().Bytes, back.Buffer().Bytes) {
			t.Fatalf("WRITE: %v, READ: %v, or the data differs", wrote, read)
		}
		time.Sleep(time.Second)
		from, at := client.device.Counters(), server.device.Counters()
		if from["fault_corrupted"] == 0 || at["icrc_err"]+at["malformed_pkts"] != from["fault_corrupted"] {
			t.Errorf("%d packets corrupted, %d and %d discarded", from["fault_corrupted"], at["icrc_err"], at["malformed_pkts"])
		}
		if mtu := client.qp.Attributes().MTU; mtu != verbs.MTU1024 {
			t.Errorf("path MTU %d", mtu)
		}
	})
}

func TestPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := simnet.New(simnet.Config{})
		client, server := pair(t, network)
		local, remote, start := client.region(8), server.region(8).Remote(), time.Now()
		network.Partition(server.device.GIDs()...)
		time.AfterFunc(time.Second, network.Heal)
		if status := client.do(t, verbs.OpWrite, local, remote); status != verbs.StatusSuccess || time.Since(start) < time.Second {
			t.Errorf("across a short partition: %v after %v", status, time.Since(start))
		}
		network.Partition(server.device.GIDs()...)
		if status := client.do(t, verbs.OpWrite, local, remote); status != verbs.StatusRetryExceeded {
			t.Errorf("across a lasting partition: %v", status)
		}
	})
}

func TestHostsAreCheap(t *testing.T) {
	const hosts = 2000
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	network, before := simnet.New(simnet.Config{}), heap()
	for range hosts {
		defer must(network.Open(roce.Config{})).Close()
	}
	each := (heap() - before) / hosts
	if t.Logf("%d bytes a host", each); each > 128<<10 {
		t.Error("an idle host takes more than 128 KiB")
	}
}
