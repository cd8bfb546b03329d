// Package mpa is Marker PDU Aligned framing (RFC 5044), with the enhanced set-up of RFC 6581 and
// without markers. It is the lowest layer of iWARP, and turns a TCP stream into checked records.
//
//	initiator                                responder
//	request Frame  ───────────────────────▶  Answer
//	Conclude       ◀───────────────────────  reply Frame
//	ready-to-receive, or any first FPDU ──▶  may send from here on
//	Batch          ◀──────  FPDUs  ───────▶  Deframer
package mpa

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Kind tells a request from a reply. It is the text that a frame starts with.
type Kind string

// The kinds of frame.
const (
	Request Kind = "MPA ID Req Frame"
	Reply   Kind = "MPA ID Rep Frame"
)

const (
	// FrameHeaderSize is the size of a frame without its private data.
	FrameHeaderSize = 20
	// maxPrivateData includes the enhanced word.
	maxPrivateData = 512
	enhancedSize   = 4

	flagMarkers  = 0x80
	flagCRC      = 0x40
	flagRejected = 0x20
	flagEnhanced = 0x10

	// The enhanced word has two flags before each of its 14-bit depths.
	flagPeerToPeer = 1 << 31
	signalBits     = uint32(SignalSend | SignalWrite | SignalRead)
)

// Unnegotiated is the depth that leaves the choice to the applications (RFC 6581, 9.1).
const Unnegotiated = 1<<14 - 1

// Signal is a set of empty messages by which an initiator can say that it is ready to receive.
type Signal uint32

// The signals, as their bits in the enhanced word.
const (
	SignalSend  Signal = 1 << 30
	SignalWrite Signal = 1 << 15
	SignalRead  Signal = 1 << 14
)

// Frame is a request or a reply.
type Frame struct {
	Kind     Kind
	Revision uint8
	// Markers says that the sender wants to receive markers, and CRC that it wants CRCs.
	Markers, CRC, Rejected bool

	// Enhanced, in revision 2, says that the fields up to PrivateData are sent.
	Enhanced   bool
	PeerToPeer bool
	Signals    Signal
	// IRD is how many READs the sender serves at once, and ORD how many it issues.
	IRD, ORD int

	PrivateData []byte
}

// errNotMPA means that the other end of the TCP connection speaks something else.
var errNotMPA = errors.New("the peer does not speak iWARP")

// FrameSize returns the size of the whole frame that starts with header.
func FrameSize(kind Kind, header []byte) (int, error) {
	if len(header) < FrameHeaderSize || string(header[:len(kind)]) != string(kind) {
		return 0, fmt.Errorf("%w: it sent %q, not %q", errNotMPA, header[:min(len(header), len(kind))], kind)
	}
	private := int(binary.BigEndian.Uint16(header[18:]))
	if private > maxPrivateData {
		return 0, fmt.Errorf("the peer's MPA frame has %d bytes of private data, past the limit of %d", private, maxPrivateData)
	}
	return FrameHeaderSize + private, nil
}

// Parse fills f from b, which is exactly one frame. The private data aliases b.
func (f *Frame) Parse(kind Kind, b []byte) error {
	size, err := FrameSize(kind, b)
	if err != nil {
		return err
	}
	if size != len(b) {
		return fmt.Errorf("the peer's MPA frame has %d bytes, and says %d", len(b), size)
	}
	flags := b[16]
	*f = Frame{
		Kind: kind, Revision: b[17], PrivateData: b[FrameHeaderSize:],
		Markers: flags&flagMarkers != 0, CRC: flags&flagCRC != 0, Rejected: flags&flagRejected != 0,
	}
	if f.Revision != 1 && f.Revision != 2 {
		return fmt.Errorf("the peer speaks MPA revision %d, not 1 or 2", f.Revision)
	}
	// Linux leaves the flag set in a refusal that has no room for the word.
	short := len(f.PrivateData) < enhancedSize
	if f.Revision == 1 || flags&flagEnhanced == 0 || short && f.Rejected {
		return nil
	}
	if short {
		return errors.New("the peer's enhanced MPA frame lacks its IRD and ORD")
	}
	word := binary.BigEndian.Uint32(f.PrivateData)
	f.Enhanced, f.PeerToPeer, f.Signals = true, word&flagPeerToPeer != 0, Signal(word&signalBits)
	f.IRD, f.ORD = int(word>>16&Unnegotiated), int(word&Unnegotiated)
	f.PrivateData = f.PrivateData[enhancedSize:]
	return nil
}

// Room returns how much private data the frame can carry.
func (f *Frame) Room() int { return maxPrivateData - bit(f.Enhanced, enhancedSize) }

// Append appends the frame, whose private data must fit its Room.
func (f *Frame) Append(b []byte) []byte {
	flags := bit(f.Markers, flagMarkers) | bit(f.CRC, flagCRC) | bit(f.Rejected, flagRejected) | bit(f.Enhanced, flagEnhanced)
	b = append(append(b, f.Kind...), byte(flags), f.Revision)
	b = binary.BigEndian.AppendUint16(b, uint16(bit(f.Enhanced, enhancedSize)+len(f.PrivateData)))
	if f.Enhanced {
		word := bit[uint32](f.PeerToPeer, flagPeerToPeer) | uint32(f.Signals) | uint32(f.IRD)<<16 | uint32(f.ORD)
		b = binary.BigEndian.AppendUint32(b, word)
	}
	return append(b, f.PrivateData...)
}

func bit[T int | uint32](set bool, value T) T {
	if set {
		return value
	}
	return 0
}
