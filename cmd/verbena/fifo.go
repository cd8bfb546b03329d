package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// holdFIFO waits until the FIFO of --pcap has a reader, who sees no end while the result is open.
// A wait in open would heed no signal, and a daemon would keep its address from every program.
// Any other kind of file gives nil.
func holdFIFO(ctx context.Context, path string) (*os.File, error) {
	if info, err := os.Stat(path); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return nil, nil //nolint:nilerr,nilnil // Opening the capture says what is wrong with it.
	}
	for attempt := 0; ; attempt++ {
		fifo, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		if !errors.Is(err, syscall.ENXIO) {
			return fifo, err
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("nothing reads the FIFO %q: %w", path, ctx.Err())
		}
		if attempt == 0 {
			fmt.Fprintf(os.Stderr, "verbena: waiting for a reader of the FIFO %q\n", path)
		}
	}
}
