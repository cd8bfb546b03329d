//go:build linux

package daemon

// Tune sets this process up to be a daemon.
func Tune() {}
