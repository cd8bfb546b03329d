package simnet

import (
	"github.com/verbena-rdma/verbena/internal/roce/engine"
	"github.com/verbena-rdma/verbena/roce"
	"github.com/verbena-rdma/verbena/verbs"
)

// Open returns a device on the network. Its Addrs may be any unicast addresses that no open device
// has; with none it gets the next of 10.0.0.1, 10.0.0.2... Closing the device frees them, so closing
// and opening again is a host's restart. Its own Faults add to the network's, and Plain is ignored.
// The errors are those of [roce.Open].
func (n *Network) Open(config roce.Config) (verbs.Device, error) {
	h, err := n.attach(config.Addrs, config.SocketBuffer)
	if err != nil {
		return nil, err
	}
	adapter, err := engine.Open(engine.Config{
		Addrs: h.addrs, Link: h, LinkMTU: n.config.MTU, Counters: h.counters,
		Faults: config.Faults, Capture: config.Capture, Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	return adapter.Own(), nil
}
