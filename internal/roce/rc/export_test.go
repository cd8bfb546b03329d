package rc

import "github.com/verbena-rdma/verbena/verbs"

// SkipTo stands for the SENDs and WRITEs before psn.
func (c *Conn) SkipTo(psn verbs.PSN) { c.responder.expected = psn }

// Fill makes the responders that use the shelf keep nothing, like Linux's.
func (s *Shelf) Fill() { s.packets = maxEarlyAll }

// Early returns how many packets the responder keeps.
func (c *Conn) Early() int { return len(c.responder.early.packets) }
