//go:build linux

package shim

import (
	"os"
	"path/filepath"
	"testing"
)

func TestACacheThatOthersCanFillIsNotUsed(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	own := filepath.Join(os.Getenv("XDG_CACHE_HOME"), "verbena")
	expect := func(what string, err error, want string) {
		t.Helper()
		if got := cacheDir("fallback"); err != nil || got != want {
			t.Errorf("%s: got %s and %v, want %s", what, got, err, want)
		}
	}
	expect("new", nil, own)
	expect("open to all", os.Chmod(own, 0o777), "fallback")
	expect("closed again", os.Chmod(own, 0o755), own)
	if os.Geteuid() == 0 {
		expect("another user's", os.Chown(own, 1, 1), "fallback")
	}
}
