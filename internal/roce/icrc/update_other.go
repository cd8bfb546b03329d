//go:build !amd64 || purego || race

package icrc

func update(state uint32, b []byte) uint32 { return updatePortable(state, b) }

func updateCopy(state uint32, dst, src []byte) uint32 { return updateCopyPortable(state, dst, src) }
