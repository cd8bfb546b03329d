//go:build interop

package smb

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/verbena-rdma/verbena/internal/lab"
	"github.com/verbena-rdma/verbena/internal/lab/smblab"
	"github.com/verbena-rdma/verbena/internal/smb/samba"
)

// startChain puts both bridges between smbclient and Samba.
func startChain(t *testing.T, flags ...string) (serve, connect smblab.Bridge) {
	t.Helper()
	serve = smblab.StartBridge(t, append([]string{"serve", "--to", strconv.Itoa(smblab.SambaPort)}, flags...)...)
	return serve, smblab.StartBridge(t, append([]string{"connect", "127.0.0.1", "--listen", strconv.Itoa(smblab.ConnectPort)}, flags...)...)
}

func contents(path string) []byte {
	data, _ := os.ReadFile(path) // A missing file is an empty one.
	return data
}

func TestClientThroughBothBridges(t *testing.T) {
	const size = 41*mib + 3
	for name, c := range map[string]struct {
		client, bridge []string
		placed         bool
	}{
		"plain":     {placed: true},
		"lossy":     {bridge: []string{"--faults", "loss=1%,reorder=1%,duplicate=1%"}, placed: true},
		"SMB 2.1":   {client: []string{"-m", "SMB2_10"}},
		"signed":    {client: []string{"--client-protection=sign"}},
		"encrypted": {client: []string{"--client-protection=encrypt"}},
	} {
		t.Run(name, func(t *testing.T) {
			server, _ := smblab.StartSamba(t)
			serve, connect := startChain(t, c.bridge...)
			dir := t.TempDir()
			smblab.WriteRandom(t, dir+"/original", size)
			lab.Host.Run(t, samba.Client(smblab.ConnectPort, fmt.Sprintf("put %s/original large; get large %[1]s/returned", dir), c.client...)...)
			for _, path := range []string{filepath.Join(server.Files(), "large"), dir + "/returned"} {
				if !bytes.Equal(contents(path), contents(dir+"/original")) {
					t.Errorf("%s differs from the original", path)
				}
			}
			for _, bridge := range []smblab.Bridge{connect, serve} {
				if traffic := bridge.Stop(t); c.placed {
					traffic.CheckPlaced(t, size)
				} else if traffic.Messages < 2*size {
					t.Errorf("%+v, want everything in messages", traffic)
				}
			}
		})
	}
}

// slowly keeps a transfer going for many seconds, so that a kill falls in its middle.
var slowly = []string{"--faults", "delay=100ms"}

func TestKillingAnyPartFailsTheWrite(t *testing.T) {
	const size = 64 * mib
	for _, victim := range []string{"connect", "serve", "smbd"} {
		t.Run(victim, func(t *testing.T) {
			server, smbd := smblab.StartSamba(t)
			serve, connect := startChain(t, slowly...)
			original, stored := filepath.Join(t.TempDir(), "original"), filepath.Join(server.Files(), "large")
			smblab.WriteRandom(t, original, size)
			client := lab.Host.Start(t, samba.Client(smblab.ConnectPort, "put "+original+" large", "-t", "5")...)
			lab.Eventually(t, "the write has begun", func() bool {
				info, err := os.Stat(stored)
				return client.Ended() || err == nil && info.Size() > 0
			})
			map[string]*lab.Process{"connect": connect.Process, "serve": serve.Process, "smbd": smbd}[victim].Kill(t)
			if client.Wait(t) == 0 {
				t.Errorf("success from %v", client)
			}
			if got := contents(stored); len(got) == 0 || len(got) == size {
				t.Errorf("the server has %d bytes, so the kill was not in mid-write", len(got))
			}
		})
	}
}
