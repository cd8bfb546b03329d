//go:build linux

package main

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/prometheus/procfs"
)

// usage is what a process holds while it rests.
type usage [resources]int

const (
	goroutines = iota
	descriptors
	mappings
	heapObjects
	heapKiB
	residentKiB
	resources
)

var resourceNames = [resources]string{"goroutines", "descriptors", "mappings", "heap objects", "KiB of heap", "KiB resident"}

// slack is how far usage may rise without a leak: an RDS connection may be up or down, buffers stay
// in pools, and tables do not shrink. A long run has thousands of sessions and a hundred kills, so
// that one goroutine or descriptor lost by either shows.
var slack = usage{goroutines: 12, descriptors: 6, mappings: 64, heapObjects: 5000, heapKiB: 16 << 10, residentKiB: 96 << 10}

func (u *usage) String() (text string) {
	for r, n := range u {
		if n > 0 {
			text += fmt.Sprintf(", %d %s", n, resourceNames[r])
		}
	}
	return text[min(2, len(text)):]
}

// exceeds fails if u has grown past the usage of the first rest.
func (u *usage) exceeds(first *usage) (err error) {
	for r, n := range u {
		if n > first[r]+slack[r] {
			err = errors.Join(err, fmt.Errorf("grew from %d to %d %s", first[r], n, resourceNames[r]))
		}
	}
	return err
}

// ownUsage returns what only this process can tell.
func ownUsage() *usage {
	runtime.GC() // The second collection empties each sync.Pool.
	debug.FreeOSMemory()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return &usage{goroutines: runtime.NumGoroutine(), heapObjects: int(memory.HeapObjects), heapKiB: int(memory.HeapAlloc >> 10)}
}

// readProc adds what the kernel knows of a process.
func (u *usage) readProc(pid int) error {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	open, openErr := process.FileDescriptorsLen()
	maps, mapsErr := process.ProcMaps()
	stat, statErr := process.Stat()
	u[descriptors], u[mappings], u[residentKiB] = open, len(maps), stat.ResidentMemory()>>10
	return errors.Join(openErr, mapsErr, statErr)
}
