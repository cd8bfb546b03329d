package smb2

import (
	"bytes"
	"slices"
	"testing"
)

func seed(command Command, size int, fields map[int]uint32) []byte {
	b := make([]byte, size)
	copy(b, plainProtocol)
	le.PutUint16(b[commandAt:], uint16(command))
	for offset, value := range fields {
		le.PutUint32(b[offset:], value)
	}
	return b
}

// FuzzMessage parses a message in every way, and checks that what is rebuilt from the results
// parses to the same, in the same place in its compound.
func FuzzMessage(f *testing.F) {
	f.Add(NegotiateRequest())
	f.Add(seed(Read, 128, map[int]uint32{lengthAt: 9, readChannelAt: 2, readChannelAt + 8: 16<<16 | requestSize}))
	f.Add(seed(Read, 90, map[int]uint32{headerSize: 80<<16 | 17, dataLengthAt: 10}))
	f.Add(slices.Concat(seed(Write, 120, map[int]uint32{nextCommandAt: 120, headerSize: requestSize << 16, lengthAt: 3}), seed(Read, 64, nil)))
	f.Fuzz(func(t *testing.T, message []byte) {
		members, err := Split(message)
		if err != nil || members == nil {
			return
		}
		if !bytes.Equal(slices.Concat(members...), message) {
			t.Fatalf("the members are %x", members)
		}
		for i, p := range members {
			replaced := func(pieces [][]byte) PDU {
				again, err := Split(slices.Concat(slices.Concat(members[:i]...), slices.Concat(pieces...), slices.Concat(members[i+1:]...)))
				if err != nil || len(again) != len(members) || again[i].MessageID() != p.MessageID() {
					t.Fatalf("the compound broke: %v", err)
				}
				return again[i]
			}
			_, _ = p.Server()
			if p.IsTransfer() {
				if r, err := p.Request(); err == nil {
					again, err := replaced(p.WithRequest(r)).Request()
					if err != nil || again.Channel != r.Channel || again.Length != r.Length || !bytes.Equal(again.Buffer, r.Buffer) {
						t.Fatalf("%+v became %+v, %v", r, again, err)
					}
				}
			}
			if r, err := p.ReadResult(); err == nil && (r.Placed > 0 || r.Data != nil) {
				if again, err := replaced(p.WithReadResult(r)).ReadResult(); err != nil || again.Placed != r.Placed || !bytes.Equal(again.Data, r.Data) {
					t.Fatalf("%+v became %+v, %v", r, again, err)
				}
			}
		}
	})
}
