//go:build linux

package main

func init() {
	register(group{
		name: "rate", title: "Message rate with 64-byte messages", order: -5, unit: millionsPerSecond,
		cases: []benchCase{
			{name: "WRITE", measure: perfRate("write -s 64")},
			{name: "SEND", measure: perfRate("send -s 64")},
			{name: "READ", measure: perfRate("read -s 64")},
			{name: "fetch-and-add, 8 bytes", measure: perfRate("atomic")},
			{name: "UCX tag_bw", peer: true, measure: ucx("-t tag_bw -s 64", 200_000, ucxRate, 1)},
		},
		targets: []target{{of: "WRITE", to: "UCX tag_bw", atLeast: 10}},
	})
}
