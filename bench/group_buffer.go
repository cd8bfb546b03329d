//go:build linux

package main

func init() {
	register(group{
		name: "small-buffer", title: "1 MiB messages with a 212,992-byte socket buffer", order: -4, unit: mibPerSecond,
		cases: []benchCase{
			{name: "socket ceiling, 4 MiB buffer", peer: true, measure: ceiling},
			{name: "WRITE", measure: perfBandwidth("write -s 1M -m 4096 --socket-buffer 212992")},
			{name: "SEND", measure: perfBandwidth("send -s 1M -m 4096 --socket-buffer 212992")},
			{name: "READ", measure: perfBandwidth("read -s 1M -m 4096 --socket-buffer 212992")},
		},
		targets: []target{
			{of: "WRITE", to: "socket ceiling, 4 MiB buffer", atLeast: 0.3},
			{of: "SEND", to: "socket ceiling, 4 MiB buffer", atLeast: 0.3},
			{of: "READ", to: "socket ceiling, 4 MiB buffer", atLeast: 0.3},
		},
	})
}
