package rdma

import "math"

// credits is the flow control of a link. A credit stands for a posted receive, and every SEND
// spends one. Without it, RNR NAKs hold the sender back.
type credits struct {
	// limited says that we need credits to send, and granting that the peer does.
	limited, granting bool
	held              int
	// granted is what the peer holds as far as we know, and ungranted the receives it has not heard of.
	granted, ungranted int
}

// newCredits returns the state after an exchange of offers.
func newCredits(ours int, theirs uint32) credits {
	on := theirs != 0
	return credits{limited: on, granting: on, held: int(min(theirs, math.MaxUint16)), granted: ours, ungranted: -ours}
}

// posted counts new receives.
func (c *credits) posted(n int) { c.ungranted += n }

// received counts a SEND from the peer that granted n credits.
func (c *credits) received(n uint8) {
	// Linux with flow control switched on takes up our offer, yet answers it with no credits.
	c.granting = c.granting || n > 0
	c.held = min(c.held+int(n), math.MaxUint16)
	if c.granted > 0 {
		c.granted--
	} else {
		c.ungranted--
	}
}

// canSend keeps the last credit for a SEND that grants some, or both sides could end up with none.
func (c *credits) canSend() bool { return !c.limited || c.held > 1 || c.held == 1 && c.ungranted > 0 }

// spend counts a SEND of ours, and returns the credits that it grants.
func (c *credits) spend() uint8 {
	c.held = max(0, c.held-1)
	if !c.granting {
		return 0
	}
	n := min(max(c.ungranted, 0), math.MaxUint8)
	c.granted, c.ungranted = c.granted+n, c.ungranted-n
	return uint8(n)
}

// grantDue reports whether a grant is worth a SEND of its own: once it at least doubles what the
// peer holds. Sooner, the two sides could trade grants forever.
func (c *credits) grantDue() bool { return c.granting && c.ungranted > 0 && c.ungranted >= c.granted }
