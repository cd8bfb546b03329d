package ddp

import (
	"bytes"
	"testing"
)

func FuzzHeader(f *testing.F) {
	f.Add([]byte("\xc1\x40STAGtaggedTOpayload"))
	f.Add([]byte("\x01\x43wordqueu_msnoffspayload"))
	f.Fuzz(func(t *testing.T, segment []byte) {
		var h Header
		payload, err := h.Parse(segment)
		if err != nil {
			return
		}
		const reserved = 0x3c
		want := append([]byte{segment[0] &^ reserved}, segment[1:]...)
		if got := append(h.Append(nil), payload...); !bytes.Equal(got, want) {
			t.Fatalf("%x came back as %x", segment, got)
		}
	})
}
