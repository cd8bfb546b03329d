// Command importer is another module's program, which uses each public package of Verbena's.
package main

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	_ "github.com/verbena-rdma/verbena/cm"
	"github.com/verbena-rdma/verbena/faults"
	_ "github.com/verbena-rdma/verbena/iwarp"
	_ "github.com/verbena-rdma/verbena/rds"
	"github.com/verbena-rdma/verbena/roce"
	_ "github.com/verbena-rdma/verbena/simnet"
	"github.com/verbena-rdma/verbena/smbdirect"
	"github.com/verbena-rdma/verbena/verbs"
)

func main() {
	ctx := context.Background()
	server, client := open("127.0.0.2"), open("127.0.0.3")
	listener := must(smbdirect.Listen(server, netip.AddrPortFrom(server.GIDs()[0], 445), smbdirect.Config{}))
	go func() {
		conn := must(smbdirect.Dial(ctx, client, listener.Addr(), smbdirect.Config{}))
		must(conn.Write([]byte("hello from another module")))
	}()
	fmt.Printf("%s\n", must(must(listener.Accept(ctx)).Receive(ctx)))
}

func open(addr string) verbs.Device {
	return must(roce.Open(roce.Config{Addrs: []netip.Addr{netip.MustParseAddr(addr)}, Faults: must(faults.Parse("loss=1%"))}))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
