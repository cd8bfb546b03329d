package mpa

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// An FPDU is a 16-bit length, a record of that length, padding to four bytes, and a CRC32C of all
// that, least significant byte first. The CRC's place is there even if CRCs are off.
const (
	lengthSize = 2
	crcSize    = 4

	// RFC 5044 bounds the records sent. Any that a length can describe is received.
	minRecord, maxRecord = 128, 64768
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// errCRC means that an FPDU was damaged on its way.
var errCRC = errors.New("an FPDU has a wrong CRC")

// MaxRecord returns the largest record whose FPDU fits a TCP segment (the MULPDU).
func MaxRecord(segmentSize int) int {
	return min(max(segmentSize&^3-lengthSize-crcSize, minRecord), maxRecord)
}

func padding(record int) int { return -(lengthSize + record) & 3 }

// sizeOf returns the size of the FPDU that starts b, or that of its length if b lacks even that.
func sizeOf(b []byte) int {
	if len(b) < lengthSize {
		return lengthSize
	}
	record := int(binary.BigEndian.Uint16(b))
	return lengthSize + record + padding(record) + crcSize
}

// Deframer finds the records of a stream that arrives in arbitrary pieces. It copies only the
// FPDUs that straddle two pieces, and so holds 64 KiB at most.
type Deframer struct {
	CRC     bool
	partial []byte
}

// Next returns the next whole and verified record, and what follows it in data. When there is
// none, the record is nil, and the caller gives rest to Keep. Records are valid until then.
func (d *Deframer) Next(data []byte) (record, rest []byte, err error) {
	var fpdu []byte
	switch size := sizeOf(data); {
	case len(d.partial) > 0:
		for len(d.partial) < sizeOf(d.partial) {
			if len(data) == 0 {
				return nil, nil, nil
			}
			n := min(sizeOf(d.partial)-len(d.partial), len(data))
			d.partial, data = append(d.partial, data[:n]...), data[n:]
		}
		fpdu, rest, d.partial = d.partial, data, d.partial[:0]
	case len(data) < size:
		return nil, data, nil
	default:
		fpdu, rest = data[:size], data[size:]
	}
	covered := fpdu[:len(fpdu)-crcSize]
	if d.CRC && crc32.Checksum(covered, castagnoli) != binary.LittleEndian.Uint32(fpdu[len(covered):]) {
		return nil, nil, errCRC
	}
	return fpdu[lengthSize:][:binary.BigEndian.Uint16(fpdu)], rest, nil
}

// Keep saves the start of an FPDU for the next piece.
func (d *Deframer) Keep(rest []byte) { d.partial = append(d.partial, rest...) }

// Midway reports whether part of an FPDU has come.
func (d *Deframer) Midway() bool { return len(d.partial) > 0 }
