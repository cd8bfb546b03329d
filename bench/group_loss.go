//go:build linux

package main

func init() {
	register(group{
		name: "loss", title: "1 MiB messages with 1% of packets lost each way", order: -3, unit: mibPerSecond,
		cases: []benchCase{
			{name: "WRITE", measure: perfBandwidth("write -s 1M")},
			{name: "WRITE with loss", measure: perfBandwidth("write -s 1M --faults loss=1%")},
			{name: "WRITE with loss, verified", measure: perfBandwidth("write -s 1M --faults loss=1% --verify")},
			{name: "READ", measure: perfBandwidth("read -s 1M")},
			{name: "READ with loss", measure: perfBandwidth("read -s 1M --faults loss=1%")},
			{name: "READ with loss, verified", measure: perfBandwidth("read -s 1M --faults loss=1% --verify")},
		},
		targets: []target{
			{of: "WRITE with loss", to: "WRITE", atLeast: 0.4},
			{of: "WRITE with loss, verified", to: "WRITE", atLeast: 0.2},
			{of: "READ with loss", to: "READ", atLeast: 0.2},
			{of: "READ with loss, verified", to: "READ", atLeast: 0.2},
		},
	})
}
