package smbdirect_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/verbena-rdma/verbena/roce"
	"github.com/verbena-rdma/verbena/simnet"
	"github.com/verbena-rdma/verbena/smbdirect"
	"github.com/verbena-rdma/verbena/verbs"
)

// A client asks for data, and the server places it in the client's buffer, as in an SMB READ.
func Example() {
	ctx := context.Background()
	network := simnet.New(simnet.Config{}) // For a real network, use roce.Open.
	serverDevice, clientDevice := must(network.Open(roce.Config{})), must(network.Open(roce.Config{}))
	defer serverDevice.Close()
	defer clientDevice.Close()

	address := netip.AddrPortFrom(serverDevice.GIDs()[0], smbdirect.Port(verbs.RoCE))
	listener := must(smbdirect.Listen(serverDevice, address, smbdirect.Config{}))
	defer listener.Close()
	go func() {
		conn := must(listener.Accept(ctx))
		defer conn.Close()
		data := []byte("placed directly")
		buffers := must(smbdirect.ParseDescriptors(must(conn.Receive(ctx)), len(data)))
		check(conn.WriteRemote(ctx, data, buffers))
		check(conn.SendInvalidate(ctx, []byte("done"), buffers[0].Token))
	}()

	conn := must(smbdirect.Dial(ctx, clientDevice, address, smbdirect.Config{}))
	defer conn.Close()
	buffer := make([]byte, 15)
	region := must(conn.Expose(ctx, buffer, verbs.RemoteWrite))
	check(conn.Send(ctx, smbdirect.AppendDescriptors(nil, region.Descriptors())))
	response := must(conn.Receive(ctx))
	region.Close()
	fmt.Printf("%s: %s\n", response, buffer)
	// Output: done: placed directly
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
