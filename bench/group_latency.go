//go:build linux

package main

func init() {
	register(group{
		name: "latency", title: "Latency with 64-byte messages (lower is better)", order: -6, unit: microseconds,
		cases: []benchCase{
			{name: "SEND", measure: perfLatency("send -s 64")},
			{name: "WRITE", measure: perfLatency("write -s 64")},
			{name: "READ, whole round trip", measure: perfLatency("read -s 64")},
			{name: "UCX tag_lat", peer: true, measure: ucx("-t tag_lat -s 64", 70_000, ucxMedianLatency, 1e-6)},
			{name: "qperf tcp_lat, mean", peer: true, measure: qperfLatency("64")},
		},
		targets: []target{
			{of: "SEND", to: "UCX tag_lat", atMost: 1.3},
			{of: "SEND", to: "qperf tcp_lat, mean"},
		},
	})
}
