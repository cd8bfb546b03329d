//go:build linux

package main

func init() {
	register(group{
		name: "bandwidth", title: "Bandwidth with 1 MiB messages", order: -7, unit: mibPerSecond,
		cases: []benchCase{
			{name: "socket ceiling", peer: true, measure: ceiling},
			{name: "WRITE", measure: perfBandwidth("write -s 1M -m 4096")},
			{name: "SEND", measure: perfBandwidth("send -s 1M -m 4096")},
			{name: "READ", measure: perfBandwidth("read -s 1M -m 4096")},
			// With its default window, UCX is slower and erratic.
			{name: "UCX ucp_put_bw", peer: true, measure: ucx("-t ucp_put_bw -s 1048576 -O 4", 800, ucxBandwidth, 1<<20)},
			{name: "qperf tcp_bw", peer: true, measure: qperfBandwidth("1M")},
		},
		targets: []target{
			{of: "WRITE", to: "socket ceiling", atLeast: 0.9},
			{of: "SEND", to: "socket ceiling", atLeast: 0.9},
			{of: "READ", to: "socket ceiling", atLeast: 0.9},
			{of: "WRITE", to: "UCX ucp_put_bw", atLeast: 3},
			{of: "WRITE", to: "qperf tcp_bw"},
		},
	})
}
