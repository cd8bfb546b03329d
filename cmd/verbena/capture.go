package main

import (
	"errors"
	"os"
)

// captureFlag is the value of --pcap.
type captureFlag string

func (f *captureFlag) Set(path string) error {
	if path == "" || path == "-" {
		return errors.New("name a file or, for a live capture, a FIFO")
	}
	*f = captureFlag(path)
	return nil
}

func (f *captureFlag) String() string { return string(*f) }

func (*captureFlag) Type() string { return "FILE" }

// captureFile is the file of --pcap. It is emptied by the first write only, so that a command whose
// device fails to open spares the capture of the one that holds the address.
type captureFile struct {
	file *os.File
	// stale is set while a regular file has its old contents. A pipe has none.
	stale bool
}

func openCapture(path string) (*captureFile, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	return &captureFile{file: file, stale: err == nil && info.Mode().IsRegular()}, nil
}

func (c *captureFile) Write(p []byte) (int, error) {
	if c.stale {
		if err := c.file.Truncate(0); err != nil {
			return 0, err
		}
		c.stale = false
	}
	return c.file.Write(p)
}

func (c *captureFile) Close() error { return c.file.Close() }
