//go:build interop

package lab

import (
	"strings"
	"testing"
)

// AwaitGuestListener waits until a program in the guest listens with rdma_cm.
func AwaitGuestListener(t testing.TB) {
	t.Helper()
	Guest.Sh(t, "until [[ $(rdma resource show cm_id) == *LISTEN* ]]; do sleep 0.1; done")
}

// ExpectText fails the test unless a command's output holds each of wanted.
func ExpectText(t testing.TB, output string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			t.Errorf("no %q in:\n%.2000s", want, output)
		}
	}
}
