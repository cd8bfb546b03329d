package device

import (
	"github.com/verbena-rdma/verbena/internal/memory"
	"github.com/verbena-rdma/verbena/internal/work"
	"github.com/verbena-rdma/verbena/verbs"
)

// PD implements [verbs.PD].
type PD struct {
	object
	domain memory.Domain
}

// AllocPD implements [verbs.Device].
func (c *Context) AllocPD() (verbs.PD, error) { return orNil[verbs.PD](c.NewPD()) }

// NewPD is AllocPD, and returns the concrete type.
func (c *Context) NewPD() (*PD, error) {
	a, pd := c.adapter, &PD{}
	return pd, c.create(&pd.object, "protection domain", nil, func() error {
		a.lastDomain++
		pd.domain = a.lastDomain
		return enlist(&a.census.pds, "Limits.PDs", a.info.Limits.PDs)
	}, func() error {
		a.census.pds--
		return nil
	})
}

// Device implements [verbs.PD].
func (pd *PD) Device() verbs.Device { return pd.context }

// AH implements [verbs.AH].
type AH struct {
	object
	target work.Target
}

// CreateAH implements [verbs.PD].
func (pd *PD) CreateAH(path verbs.Path) (verbs.AH, error) { return orNil[verbs.AH](pd.NewAH(path)) }

// NewAH is CreateAH, and returns the concrete type.
func (pd *PD) NewAH(path verbs.Path) (*AH, error) {
	a, ah := pd.context.adapter, &AH{target: work.Target{Domain: pd.domain}}
	var release func()
	return ah, pd.context.create(&ah.object, "address handle", []*object{&pd.object}, func() (err error) {
		if ah.target.Path, release, err = a.transport.Hold(path); err != nil {
			return err
		}
		if err = enlist(&a.census.ahs, "Limits.AHs", a.info.Limits.AHs); err != nil {
			release()
		}
		return err
	}, func() error {
		a.census.ahs--
		release()
		return nil
	})
}

// Path implements [verbs.AH].
func (ah *AH) Path() verbs.Path { return ah.target.Path }

// Target returns what a send request needs of the handle.
func (ah *AH) Target() *work.Target { return &ah.target }
