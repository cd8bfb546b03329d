//go:build interop

// Package interop tests connection management and `verbena ping` against Linux's rdma_cm on rxe.
package interop

import (
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.RXE) }

func awaitGuestListener(t *testing.T) {
	t.Helper()
	lab.Guest.Sh(t, "until [[ $(rdma resource show cm_id) == *LISTEN* ]]; do sleep 0.1; done")
}

func expectText(t *testing.T, output string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			t.Errorf("no %q in:\n%.2000s", want, output)
		}
	}
}
