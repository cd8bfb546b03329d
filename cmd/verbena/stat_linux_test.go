package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

// useOwnDaemons hides the user's daemons from the test, and the test's from the user.
func useOwnDaemons(t *testing.T) {
	dir := t.TempDir()
	if err := os.Chmod(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("VERBENA_DIR", dir)
}

func TestStatShowsEachDaemonThatItIsAskedFor(t *testing.T) {
	useOwnDaemons(t)
	addrs := []string{freeAddr(t), freeAddr(t), freeAddr(t)}
	for _, addr := range addrs {
		start(t, "serve --addr", addr).await("serving rxe0 at " + addr)
	}
	var daemons []struct{ GIDs []string }
	out := start(t, "stat --json --addr", strings.Join([]string{addrs[0], addrs[2], addrs[0]}, ",")).exits(0)
	if err := json.Unmarshal([]byte(out), &daemons); err != nil || len(daemons) != 2 || daemons[0].GIDs[0] != addrs[0] || daemons[1].GIDs[0] != addrs[2] {
		t.Errorf("%v: %s", err, out)
	}
	start(t, "stat --addr", freeAddr(t)).await("No daemon has that as its first address").exits(0)
}
