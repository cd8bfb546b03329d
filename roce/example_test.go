package roce_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/verbena-rdma/verbena/faults"
	"github.com/verbena-rdma/verbena/roce"
)

// A device that loses one packet in a hundred. Package verbs has an example of using one.
func ExampleOpen() {
	device, err := roce.Open(roce.Config{
		Addrs:  []netip.Addr{netip.MustParseAddr("127.47.91.2")},
		Faults: faults.Config{Loss: 0.01},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	fmt.Println(device.Info().Transport, device.GIDs(), device.Info().MTU)
	// Output: roce [127.47.91.2] 4096
}
