package verbs

import (
	"testing"
	"time"
)

func TestPSNWraps(t *testing.T) {
	const top = PSN(1<<24 - 1)
	if top.Add(2) != 1 || PSN(1).Add(-2) != top || PSN(1).Sub(top) != 2 || top.Sub(1) != -2 {
		t.Error("arithmetic is wrong across the wrap")
	}
	if !top.Before(0) || PSN(0).Before(top) || top.Before(top) || !PSN(0).Before(1<<23-1) || PSN(0).Before(1<<23+1) {
		t.Error("order is wrong across the wrap")
	}
}

func TestTimerCodes(t *testing.T) {
	// The specification's table, in units of 10 µs.
	for code, want := range []int{
		65536, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192,
		256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152,
	} {
		if got := RNRTimer(code).Duration(); got != time.Duration(want)*10*time.Microsecond {
			t.Errorf("RNR code %d is %v", code, got)
		}
	}
	for code, want := range map[AckTimeout]time.Duration{0: 0, 1: 8192, 14: 67108864, 31: 8796093022208} {
		if got := code.Duration(); got != want {
			t.Errorf("ACK timeout %d is %v, want %v", code, got, want)
		}
	}
}

func TestRKeyNextKeepsTheIndex(t *testing.T) {
	if got := RKey(0x123456ff).Next(); got != 0x12345600 {
		t.Errorf("the next key is %v", got)
	}
}
