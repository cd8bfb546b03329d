package iwarp_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/verbena-rdma/verbena/cm"
	"github.com/verbena-rdma/verbena/iwarp"
	"github.com/verbena-rdma/verbena/verbs"
)

// A client reads a server's memory over TCP. Here the two share one device.
func Example() {
	ctx := context.Background()
	device := must(iwarp.Open(iwarp.Config{}))
	defer device.Close()
	pd, cq := must(device.AllocPD()), must(device.CreateCQ(16))
	config := verbs.QPConfig{SendCQ: cq, RecvCQ: cq, SendDepth: 8}

	greeting := must(pd.Register([]byte("hello, iWARP"), verbs.RemoteRead))
	listener := must(cm.Listen(device, netip.AddrPort{}))
	accepted := make(chan *cm.Conn)
	go func() { accepted <- must(must(listener.Next(ctx)).Accept(ctx, must(pd.CreateQP(config)), cm.Params{})) }()

	server := netip.AddrPortFrom(device.GIDs()[0], listener.Addr().Port())
	conn := must(cm.Dial(ctx, must(pd.CreateQP(config)), server, cm.Params{}))
	defer (<-accepted).Close()

	inbox := must(pd.Register(make([]byte, 12), verbs.LocalWrite)).Buffer()
	must(conn.QP().PostSend(verbs.SendWR{
		Op: verbs.OpRead, Flags: verbs.Signaled, Buffers: []verbs.Buffer{inbox}, Remote: greeting.Remote(),
	}))
	done := make([]verbs.Completion, 1)
	must(cq.Wait(ctx, done))
	fmt.Printf("%s: %v\n", inbox.Bytes, done[0].Status)
	// Output: hello, iWARP: success
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
