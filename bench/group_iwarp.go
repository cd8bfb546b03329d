//go:build linux

package main

func init() {
	register(group{
		name: "iwarp", title: "iWARP bandwidth with 1 MiB messages", unit: mibPerSecond,
		cases: []benchCase{
			{name: "qperf tcp_bw", peer: true, measure: qperfBandwidth("1M")},
			{name: "WRITE", measure: perfBandwidth("write -s 1M --transport iwarp")},
			{name: "SEND", measure: perfBandwidth("send -s 1M --transport iwarp")},
			{name: "READ", measure: perfBandwidth("read -s 1M --transport iwarp")},
			{name: "WRITE without CRC", measure: perfBandwidth("write -s 1M --transport iwarp --no-crc")},
		},
		targets: []target{
			{of: "WRITE", to: "qperf tcp_bw", atLeast: 0.7},
			{of: "SEND", to: "qperf tcp_bw"},
			{of: "READ", to: "qperf tcp_bw"},
			{of: "WRITE without CRC", to: "qperf tcp_bw"},
		},
	})
	register(group{
		name: "iwarp-latency", title: "iWARP latency with 64-byte messages", unit: microseconds,
		cases: []benchCase{
			{name: "qperf tcp_lat", peer: true, measure: qperfLatency("64")},
			{name: "SEND", measure: perfLatency("send -s 64 --transport iwarp")},
			{name: "WRITE", measure: perfLatency("write -s 64 --transport iwarp")},
			{name: "READ (round trip)", measure: perfLatency("read -s 64 --transport iwarp")},
		},
		targets: []target{{of: "SEND", to: "qperf tcp_lat"}},
	})
}
