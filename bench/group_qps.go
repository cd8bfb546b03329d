//go:build linux

package main

func init() {
	register(group{
		name: "qps", title: "4 KiB WRITEs on many busy queue pairs", order: -2, unit: mibPerSecond,
		cases: []benchCase{
			{name: "16 QPs", measure: perfBandwidth("write -s 4K -q 16")},
			{name: "1,000 QPs", measure: perfBandwidth("write -s 4K -q 1000")},
			{name: "10,000 QPs", measure: perfBandwidth("write -s 4K -q 10000")},
		},
		targets: []target{{of: "10,000 QPs", to: "16 QPs", atLeast: 0.5}},
	})
}
