// The race detector cannot see what assembly reads and writes, so it gets the portable code.

//go:build !purego && !race

package icrc

import "golang.org/x/sys/cpu"

// block is the unit in which the assembly works.
const block = 16

var canFold = cpu.X86.HasAVX2 && cpu.X86.HasPCLMULQDQ && cpu.X86.HasVPCLMULQDQ

func update(state uint32, b []byte) uint32 {
	if !canFold || len(b) < block {
		return updatePortable(state, b)
	}
	n := len(b) &^ (block - 1)
	return updateByTable(fold(state, &b[0], n), b[n:])
}

func updateCopy(state uint32, dst, src []byte) uint32 {
	if !canFold || len(src) < block {
		return updateCopyPortable(state, dst, src)
	}
	n := len(src) &^ (block - 1)
	tail := dst[n:len(src)]
	return updateCopyPortable(foldCopy(state, &dst[0], &src[0], n), tail, src[n:])
}

// fold feeds n bytes, a positive number of blocks, to the register.
//
//go:noescape
func fold(state uint32, src *byte, n int) uint32

// foldCopy also stores each block that it has read at dst.
//
//go:noescape
func foldCopy(state uint32, dst, src *byte, n int) uint32
