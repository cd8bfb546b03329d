package wire

import (
	"encoding/binary"

	"github.com/verbena-rdma/verbena/verbs"
)

// Extensions is the last part of a header: values that each follow their type, with no length.
type Extensions [HeaderSize - extensionsAt]byte

const (
	typeVersion     = 1
	typeTransferred = 2
	typeCookie      = 3
	typePaths       = 5
	typeGeneration  = 6
)

var extensionSizes = [256]uint8{typeVersion: 4, typeTransferred: 4, typeCookie: 8, typePaths: 2, typeGeneration: 4}

// Cookie names memory to a peer: the key in its low half, and an offset in its high half.
type Cookie uint64

// NewCookie returns the cookie for remote, whose address must fit 32 bits.
func NewCookie(remote verbs.Remote) Cookie { return Cookie(remote.Addr)<<32 | Cookie(remote.RKey) }

// Remote returns the place that c names.
func (c Cookie) Remote() verbs.Remote {
	return verbs.Remote{Addr: verbs.Address(c >> 32), RKey: verbs.RKey(c)}
}

// Generation tells one life of a connection's end from the next. Zero means unknown.
type Generation uint32

// Options is what extensions say. Zero fields are absent.
type Options struct {
	// Transferred is the key that the RDMA operation before this message used.
	Transferred verbs.RKey
	Cookie      Cookie
	// Paths and Generation go with the pings and pongs of [ProbePort].
	Paths      uint16
	Generation Generation
}

// Options decodes e up to the first type that is unknown, and whose length is therefore too.
func (e *Extensions) Options() (o Options) {
	for rest := e[:]; len(rest) > 0; {
		kind, size := rest[0], int(extensionSizes[rest[0]])
		if size == 0 || size >= len(rest) {
			break
		}
		switch value := rest[1:]; kind {
		case typeTransferred:
			o.Transferred = verbs.RKey(binary.BigEndian.Uint32(value))
		case typeCookie:
			o.Cookie = Cookie(binary.BigEndian.Uint32(value)) | Cookie(binary.BigEndian.Uint32(value[4:]))<<32
		case typePaths:
			o.Paths = binary.BigEndian.Uint16(value)
		case typeGeneration:
			o.Generation = Generation(binary.BigEndian.Uint32(value))
		}
		rest = rest[1+size:]
	}
	return o
}

// TransferExtensions encodes what a datagram can carry.
func TransferExtensions(transferred verbs.RKey, cookie Cookie) (e Extensions) {
	b := e[:0]
	if transferred != 0 {
		b = binary.BigEndian.AppendUint32(append(b, typeTransferred), uint32(transferred))
	}
	if cookie != 0 {
		b = binary.BigEndian.AppendUint32(append(b, typeCookie), uint32(cookie))
		binary.BigEndian.AppendUint32(b, uint32(cookie>>32))
	}
	return e
}

// ProbeExtensions encodes what a probe carries. We offer one path.
func ProbeExtensions(generation Generation) Extensions {
	e := Extensions{typePaths, 0, 1}
	if generation != 0 {
		e[3] = typeGeneration
		binary.BigEndian.PutUint32(e[4:], uint32(generation))
	}
	return e
}
