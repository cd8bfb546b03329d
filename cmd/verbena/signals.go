package main

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// exitSignaled plus its number is what a shell reports for a program that a signal ended.
	exitSignaled = 128
	// signalEcho is how long a further signal counts as the same one. timeout(1) sends two: to the
	// process, and to its group.
	signalEcho = 250 * time.Millisecond
)

// interruptible returns a context that the first SIGINT or SIGTERM cancels, and a function that
// then returns the exit status for that signal. One that comes after echo ends the process.
func interruptible(echo time.Duration) (ctx context.Context, status func() int) {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	var first atomic.Int32
	go func() {
		first.Store(int32((<-signals).(syscall.Signal)))
		cancel()
		time.Sleep(echo)
		signal.Stop(signals)
	}()
	return ctx, func() int { return exitSignaled + int(first.Load()) }
}
