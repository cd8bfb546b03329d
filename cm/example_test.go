package cm_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/verbena-rdma/verbena/cm"
	"github.com/verbena-rdma/verbena/roce"
	"github.com/verbena-rdma/verbena/simnet"
	"github.com/verbena-rdma/verbena/verbs"
)

// A client connects to a server and sends it a message. For real hosts, open the devices with
// roce.Open.
func Example() {
	ctx := context.Background()
	network := simnet.New(simnet.Config{})
	server, client := must(network.Open(roce.Config{})), must(network.Open(roce.Config{}))
	defer server.Close()
	defer client.Close()

	listener := must(cm.Listen(server, netip.AddrPortFrom(server.GIDs()[0], 7174)))
	defer listener.Close()

	go func() {
		qp := newQP(client)
		must(cm.Dial(ctx, qp, listener.Addr(), cm.Params{PrivateData: []byte("v1")}))
		must(qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Flags: verbs.Inline, Buffers: []verbs.Buffer{{Bytes: []byte("hello")}}}))
	}()

	request := must(listener.Next(ctx))
	fmt.Printf("%v speaks %s\n", request.RemoteAddr.Addr(), request.PrivateData[:2])

	// The client may send at once, so the receive is posted before Accept.
	qp, inbox := newQP(server), make([]byte, 64)
	mr := must(qp.PD().Register(inbox, verbs.LocalWrite))
	must(qp.PostRecv(verbs.RecvWR{Buffers: []verbs.Buffer{mr.Buffer()}}))
	conn := must(request.Accept(ctx, qp, cm.Params{}))
	defer conn.Close()

	completions := make([]verbs.Completion, 1)
	must(qp.Config().RecvCQ.Wait(ctx, completions))
	fmt.Printf("%s\n", inbox[:completions[0].Length])
	// Output:
	// 10.0.0.2 speaks v1
	// hello
}

// newQP returns a queue pair in Init.
func newQP(device verbs.Device) verbs.QP {
	cq := must(device.CreateCQ(2))
	qp := must(must(device.AllocPD()).CreateQP(verbs.QPConfig{SendCQ: cq, RecvCQ: cq, SendDepth: 1, RecvDepth: 1, InlineBytes: 64}))
	if err := qp.Modify(verbs.ToInit{}); err != nil {
		log.Fatal(err)
	}
	return qp
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
