// Package flow holds the state machines of an SMB Direct connection: send credits, reassembly and
// keepalive. They do no I/O and read no clock.
package flow

import (
	"errors"
	"math"
)

// Room says how much more unread data the receiving side will take.
type Room uint8

const (
	// Plenty keeps the peer's credits topped up.
	Plenty Room = iota
	// Tight grants a single credit, and only where we could not go on without. Else a side that
	// sends before it reads again, as any server does, would wait for credits that the peer has no
	// credit to grant.
	Tight
	// Full grants nothing.
	Full
)

// Purpose says why a message would be sent.
type Purpose uint8

const (
	// Grant is an empty message that has only credits to deliver.
	Grant Purpose = iota
	// Data is a fragment. It leaves the last credit for a grant that the peer may come to need:
	// Linux spends its own last credit without granting any, which is fatal if we have none either.
	Data
	// Urgent is a keepalive, its answer, or a fragment that has waited long enough.
	Urgent
)

// fewCredits is the most that a peer may give at once and still expect us to spend them all.
const fewCredits = 3

// errNoCredit means that the peer sent a message for which it held no credit.
var errNoCredit = errors.New("it sent a message without a credit")

// Credits counts the send credits of both sides. Every message costs its sender one, and the last
// may only go on a message that grants some (MS-SMBD 3.1.5.1).
//
// The caller keeps limit+1 receives posted. The spare is granted only along with our last credit,
// so that one can always be spent, and two idle sides come to rest with a credit each.
type Credits struct {
	limit int
	// window is how many the peer should hold: what it asks for, up to limit.
	window int
	// ours and theirs are the credits held. Messages in flight to us still count as theirs.
	ours, theirs int
	// most is the highest that ours has been.
	most int
}

// NewCredits returns the state after a negotiation that left the sides with ours and theirs.
func NewCredits(limit, requested, ours, theirs int) Credits {
	return Credits{limit: limit, window: min(limit, requested), ours: ours, theirs: theirs, most: ours}
}

// Held returns our credits and the peer's.
func (c *Credits) Held() (ours, theirs int) { return c.ours, c.theirs }

// Received accounts for a message of the peer's, whose receive must be posted again before Spend.
func (c *Credits) Received(requested, granted int) error {
	if c.theirs == 0 {
		return errNoCredit
	}
	c.theirs--
	c.window = min(c.limit, requested)
	c.ours = min(c.ours+granted, math.MaxUint16)
	c.most = max(c.most, c.ours)
	return nil
}

// Spend takes a credit for a message, if one should be sent now, and returns what it must grant.
func (c *Credits) Spend(purpose Purpose, room Room) (grant int, ok bool) {
	last, peerIsLow := c.ours == 1, 2*c.theirs < c.window
	switch {
	case c.ours == 0,
		last && room == Full,
		purpose == Grant && (room != Plenty || !peerIsLow),
		purpose == Data && last && !peerIsLow && c.most > fewCredits:
		return 0, false
	case room == Plenty && last:
		grant = max(1, c.window+1-c.theirs)
	case room == Plenty:
		grant = max(0, c.window-c.theirs)
	case room == Tight && (last || purpose == Urgent && c.theirs == 0):
		grant = 1
	}
	c.ours--
	c.theirs += grant
	return grant, true
}
