//go:build linux

package main

func init() {
	// With one depth for all, each queue pair costs the same to create.
	setup := func(qps string) measure { return perfField("setup_seconds", 1, "write -s 64 -n 1 -t 4 -q "+qps) }
	register(group{
		name: "setup", title: "Time to connect queue pairs (lower is better)", order: -1, unit: milliseconds,
		cases: []benchCase{
			{name: "1,000 QPs", measure: setup("1000")},
			{name: "2,500 QPs", measure: setup("2500")},
			{name: "5,000 QPs", measure: setup("5000")},
			{name: "10,000 QPs", measure: setup("10000")},
		},
		// Linear growth gives 10, and quadratic 100.
		targets: []target{{of: "10,000 QPs", to: "1,000 QPs", atMost: 15}},
	})
}
