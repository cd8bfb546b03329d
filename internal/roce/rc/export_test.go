package rc

// Fill makes the responders that use the shelf keep nothing, like Linux's.
func (s *Shelf) Fill() { s.packets = maxEarlyAll }

// Early returns how many packets the responder keeps.
func (c *Conn) Early() int { return len(c.responder.early.packets) }
