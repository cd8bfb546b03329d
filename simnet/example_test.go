package simnet_test

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/verbena-rdma/verbena/cm"
	"github.com/verbena-rdma/verbena/roce"
	"github.com/verbena-rdma/verbena/simnet"
	"github.com/verbena-rdma/verbena/verbs"
)

// A SEND completes although its packet is lost, and then its ACK.
func Example() {
	ctx, network := context.Background(), simnet.New(simnet.Config{})
	client, server := open(network), open(network)
	defer client.device.Close()
	defer server.device.Close()
	connect(ctx, client, server)

	lostSend := network.Drop(simnet.Match{Kind: simnet.Send, Nth: 1})
	lostACK := network.Drop(simnet.Match{Kind: simnet.ACK, Nth: 1})

	inbox := must(server.qp.PD().Register(make([]byte, 5), verbs.LocalWrite)).Buffer()
	must(server.qp.PostRecv(verbs.RecvWR{Buffers: []verbs.Buffer{inbox}}))
	must(client.qp.PostSend(verbs.SendWR{Flags: verbs.Inline, Buffers: []verbs.Buffer{{Bytes: []byte("hello")}}}))
	fmt.Println(client.wait(ctx).Status, server.wait(ctx).Status, string(inbox.Bytes))
	fmt.Println(lostSend.Hits(), lostACK.Hits())
	// Output:
	// success success hello
	// 1 1
}

type end struct {
	device verbs.Device
	cq     verbs.CQ
	qp     verbs.QP
}

func open(network *simnet.Network) end {
	device := must(network.Open(roce.Config{}))
	cq := must(device.CreateCQ(8))
	config := verbs.QPConfig{SendCQ: cq, RecvCQ: cq, SendDepth: 4, RecvDepth: 4, InlineBytes: 16, SignalAll: true}
	return end{device, cq, must(must(device.AllocPD()).CreateQP(config))}
}

func connect(ctx context.Context, client, server end) {
	listener := must(cm.Listen(server.device, netip.AddrPortFrom(server.device.GIDs()[0], 7471)))
	defer listener.Close()
	accepted := make(chan *cm.Conn)
	go func() { accepted <- must(must(listener.Next(ctx)).Accept(ctx, server.qp, cm.Params{})) }()
	must(cm.Dial(ctx, client.qp, listener.Addr(), cm.Params{}))
	<-accepted
}

func (e end) wait(ctx context.Context) verbs.Completion {
	var completion [1]verbs.Completion
	must(e.cq.Wait(ctx, completion[:]))
	return completion[0]
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
