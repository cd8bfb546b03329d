//go:build !race

package udp

func orderMemory() {}
