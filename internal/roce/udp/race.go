//go:build race

package udp

import "sync/atomic"

var wire atomic.Uint64

// orderMemory, called before sending and after receiving, tells the race detector what the kernel
// guarantees: what one device of a process did before a packet happened before another receives it.
func orderMemory() { wire.Add(1) }
