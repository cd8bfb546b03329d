package main

import "github.com/verbena-rdma/verbena/faults"

// faultsFlag is the value of --faults.
type faultsFlag struct{ faults.Config }

func (f *faultsFlag) Set(text string) (err error) {
	f.Config, err = faults.Parse(text)
	return err
}

func (*faultsFlag) Type() string { return "LIST" }
