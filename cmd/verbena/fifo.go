//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// holdFIFO waits until the FIFO of --pcap has a reader, who sees no end while the result is open.
// A daemon that waited in open would keep its address from every program, and heed no signal.
// Any other kind of file gives nil.
func holdFIFO(ctx context.Context, command *cobra.Command, path string) (*os.File, error) {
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
			command.PrintErrf("%s: waiting for a reader of the FIFO %q\n", command.CommandPath(), path)
		}
	}
}
