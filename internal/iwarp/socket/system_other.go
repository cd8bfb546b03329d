//go:build !linux

package socket

// NewSet returns the fastest kind of set that the system has.
func NewSet() (Set, error) { return NewPortableSet(), nil }
