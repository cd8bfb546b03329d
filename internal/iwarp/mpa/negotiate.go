package mpa

import "errors"

// Offer is what one side brings to a connection.
type Offer struct {
	// CRC asks for CRCs. They are used if either side asks.
	CRC bool
	// IRD is how many READs this side serves at once, and ORD how many it issues.
	IRD, ORD    int
	PrivateData []byte
}

// Terms are what a request and its reply have settled, from one side's view.
type Terms struct {
	Initiator bool
	CRC       bool
	IRD, ORD  int
	// Signal, unless zero, is the message that the initiator starts with.
	Signal Signal
}

// The reasons why an initiator cannot go on after a reply.
var (
	ErrMarkers         = errors.New("the peer wants MPA markers, which Verbena does not send: turn them off there")
	ErrInsufficientIRD = errors.New("the peer wants more READs in flight than this device serves")
	ErrNoSignal        = errors.New("the peer takes none of the ready-to-receive messages offered")
)

// Ask returns the request for an offer. In revision 2 it asks for peer-to-peer set-up, which lets
// either side send first.
func Ask(revision uint8, offer Offer) Frame {
	request := Frame{Kind: Request, Revision: revision, CRC: offer.CRC, PrivateData: offer.PrivateData}
	if revision == 2 {
		request.Enhanced, request.IRD, request.ORD = true, offer.IRD, offer.ORD
		request.PeerToPeer, request.Signals = true, SignalWrite
		if offer.ORD > 0 {
			request.Signals |= SignalRead
		}
	}
	return request
}

// Answer returns the reply that accepts a request for no markers, and the responder's terms.
func Answer(request *Frame, offer Offer) (Frame, Terms) {
	terms := Terms{CRC: offer.CRC || request.CRC, IRD: offer.IRD, ORD: offer.ORD}
	reply := Frame{Kind: Reply, Revision: request.Revision, CRC: terms.CRC, PrivateData: offer.PrivateData}
	if !request.Enhanced {
		return reply, terms
	}
	if request.PeerToPeer {
		// If none is offered, RFC 6581 has the responder name one that it takes.
		terms.Signal = preferred(request.Signals, SignalWrite)
	}
	if terms.Signal == SignalRead {
		terms.IRD = max(terms.IRD, 1)
	}
	terms.ORD = min(terms.ORD, request.IRD)
	reply.Enhanced, reply.PeerToPeer, reply.Signals = true, request.PeerToPeer, terms.Signal
	reply.IRD, reply.ORD = terms.IRD, terms.ORD
	if request.ORD == Unnegotiated {
		reply.IRD = Unnegotiated
	}
	if request.IRD == Unnegotiated {
		reply.ORD = Unnegotiated
	}
	return reply, terms
}

// Refuse returns the reply that rejects a request.
func Refuse(request *Frame, privateData []byte) Frame {
	return Frame{
		Kind: Reply, Revision: request.Revision, Rejected: true, CRC: request.CRC, Enhanced: request.Enhanced,
		PrivateData: privateData,
	}
}

// Conclude returns the initiator's terms after a reply that accepts. Its IRD rises to the
// responder's ORD, as far as maxIRD. The terms' CRC holds even with an error.
func Conclude(offer Offer, reply *Frame, maxIRD int) (Terms, error) {
	terms := Terms{Initiator: true, CRC: offer.CRC || reply.CRC, IRD: offer.IRD, ORD: offer.ORD}
	if reply.Markers {
		return terms, ErrMarkers
	}
	if !reply.Enhanced {
		return terms, nil
	}
	terms.ORD = min(terms.ORD, reply.IRD)
	if reply.ORD != Unnegotiated {
		if reply.ORD > maxIRD {
			return terms, ErrInsufficientIRD
		}
		terms.IRD = max(terms.IRD, reply.ORD)
	}
	if reply.PeerToPeer {
		if terms.Signal = preferred(reply.Signals&Ask(2, offer).Signals, 0); terms.Signal == 0 {
			return terms, ErrNoSignal
		}
	}
	return terms, nil
}

// preferred picks the signal that costs least: a WRITE needs no answer and no queue.
func preferred(signals, otherwise Signal) Signal {
	for _, signal := range []Signal{SignalWrite, SignalRead, SignalSend} {
		if signals&signal != 0 {
			return signal
		}
	}
	return otherwise
}
