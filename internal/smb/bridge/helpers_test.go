package bridge

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/internal/verbstest"
	"github.com/verbena-rdma/verbena/roce"
	"github.com/verbena-rdma/verbena/simnet"
	"github.com/verbena-rdma/verbena/smbdirect"
	"github.com/verbena-rdma/verbena/verbs"
)

const (
	mib = 1 << 20
	// maxConnections leaves room for connections that have ended and are not yet cleared away.
	maxConnections = 8
	// patience only ends a test that hangs.
	patience = time.Minute
)

func must[T any](value T, err error) T { return verbstest.Must(value, err) }

var check = verbstest.Check

var noise = verbstest.Random(9 * mib)

// pattern returns bytes that are the same for the same seed. They must not be changed.
func pattern(seed byte, size int) []byte { return noise[seed:][:size:size] }

// The structures of MS-SMB2 2.2, laid out apart from package smb2.
type (
	header struct {
		Protocol                  [4]byte
		Size, CreditCharge        uint16
		Status                    uint32
		Command, Credits          uint16
		Flags, Next               uint32
		MessageID, AsyncID, Owner uint64
		Signature                 [16]byte
	}
	readRequest struct {
		Size                             uint16
		Padding, Flags                   uint8
		Length                           uint32
		Offset                           uint64
		File                             [16]byte
		MinimumCount, Channel, Remaining uint32
		InfoOffset, InfoLength           uint16
	}
	writeRequest struct {
		Size, DataOffset       uint16
		Length                 uint32
		Offset                 uint64
		File                   [16]byte
		Channel, Remaining     uint32
		InfoOffset, InfoLength uint16
		Flags                  uint32
	}
	readResponse struct {
		Size                             uint16
		DataOffset, _                    uint8
		DataLength, DataRemaining, Flags uint32
	}
)

const (
	commandNegotiate, commandCreate, commandClose = 0, 5, 6
	commandRead, commandWrite, commandCancel      = 8, 9, 12

	flagResponse, flagAsync, flagSigned = 1, 2, 8

	statusPending, statusOverflow, statusCancelled, statusDiskFull = 0x103, 0x80000005, 0xc0000120, 0xc000007f
)

func encode(h header, parts ...any) []byte {
	h.Protocol, h.Size, h.CreditCharge, h.Owner = [4]byte{0xfe, 'S', 'M', 'B'}, 64, 7, 0x1122334455
	b := must(binary.Append(nil, binary.LittleEndian, h))
	for _, part := range parts {
		b = must(binary.Append(b, binary.LittleEndian, part))
	}
	return b
}

func compound(members ...[]byte) (b []byte) {
	for i, member := range members {
		if member = slices.Clone(member); i < len(members)-1 {
			member = append(member, make([]byte, -len(member)&7)...)
			binary.LittleEndian.PutUint32(member[20:], uint32(len(member)))
		}
		b = append(b, member...)
	}
	return b
}

func signed(pdu []byte) []byte {
	pdu[16] |= flagSigned
	copy(pdu[48:64], pattern(9, 16))
	return pdu
}

var file = [16]byte{1, 2, 3, 15: 16}

func plainRead(id uint64, length int) []byte {
	return encode(header{Command: commandRead, MessageID: id}, readRequest{Size: 49, Length: uint32(length), Offset: 77, File: file}, byte(0))
}

func directRead(id uint64, length int, channel uint32, list []smbdirect.Descriptor) []byte {
	return encode(header{Command: commandRead, MessageID: id}, readRequest{
		Size: 49, Length: uint32(length), Offset: 77, File: file,
		Channel: channel, Remaining: uint32(length), InfoOffset: 112, InfoLength: uint16(16 * len(list)),
	}, list)
}

func plainWrite(id uint64, data []byte) []byte {
	return encode(header{Command: commandWrite, MessageID: id},
		writeRequest{Size: 49, DataOffset: 112, Length: uint32(len(data)), Offset: 77, File: file, Flags: 1}, data)
}

func directWrite(id uint64, length int, channel uint32, list []smbdirect.Descriptor) []byte {
	return encode(header{Command: commandWrite, MessageID: id}, writeRequest{
		Size: 49, Offset: 77, File: file, Flags: 1,
		Channel: channel, Remaining: uint32(length), InfoOffset: 112, InfoLength: uint16(16 * len(list)),
	}, list)
}

func plainData(id uint64, status uint32, data []byte) []byte {
	return encode(header{Command: commandRead, MessageID: id, Status: status, Flags: flagResponse},
		readResponse{Size: 17, DataOffset: 80, DataLength: uint32(len(data))}, data)
}

func placedData(id uint64, status uint32, length int) []byte {
	return encode(header{Command: commandRead, MessageID: id, Status: status, Flags: flagResponse},
		readResponse{Size: 17, DataOffset: 80, DataRemaining: uint32(length)})
}

// response has the body of an error response, which serves for all that a bridge does not read.
func response(command uint16, id uint64, status uint32) []byte {
	h := header{Command: command, MessageID: id, Status: status, Flags: flagResponse}
	if status == statusPending {
		h.Flags |= flagAsync
	}
	return encode(h, [9]byte{9})
}

func other(command uint16, id uint64) []byte {
	return encode(header{Command: command, MessageID: id}, pattern(byte(id), 27))
}

// end is a test's end of a connection to a bridge.
type end struct {
	t      *testing.T
	tcp    net.Conn
	direct *smbdirect.Conn
}

func (e end) send(message []byte) {
	e.t.Helper()
	if e.direct != nil {
		check(e.t, e.direct.Send(e.t.Context(), message))
	} else {
		must(e.tcp.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)))
	}
}

func (e end) next() ([]byte, error) {
	if e.direct != nil {
		ctx, cancel := context.WithTimeout(e.t.Context(), patience)
		defer cancel()
		return e.direct.Receive(ctx)
	}
	check(e.t, e.tcp.SetReadDeadline(time.Now().Add(patience)))
	var size uint32
	if err := binary.Read(e.tcp, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	message := make([]byte, size)
	_, err := io.ReadFull(e.tcp, message)
	return message, err
}

func (e end) expect(want []byte) {
	e.t.Helper()
	if got, err := e.next(); !bytes.Equal(got, want) {
		e.t.Fatalf("got %d bytes, %v:\n%.300x\nwant %d:\n%.300x", len(got), err, got, len(want), want)
	}
}

// expectEnd fails if anything more arrives.
func (e end) expectEnd() {
	e.t.Helper()
	got, err := e.next()
	if timeout, ok := errors.AsType[net.Error](err); err == nil || ok && timeout.Timeout() {
		e.t.Fatalf("the connection goes on with %.200x, %v", got, err)
	}
}

// rig is a bridge between a simulated RDMA network and TCP on loopback.
type rig struct {
	*simnet.Network
	t        *testing.T
	ours     verbs.Device
	warnings chan string
	// open connects a new client, and returns its end and the server's.
	open func() (client, server end)
}

func (r *rig) Write(line []byte) (int, error) {
	r.warnings <- string(line)
	return len(line), nil
}

func (r *rig) expectWarning(want string) {
	r.t.Helper()
	select {
	case got := <-r.warnings:
		if !strings.Contains(got, want) {
			r.t.Errorf("the log has %swant %q", got, want)
		}
	case <-time.After(patience):
		r.t.Errorf("no warning of %q", want)
	}
}

// newRig starts Serve or Connect, which runs until the test ends.
func newRig(t *testing.T, serve bool, direct smbdirect.Config) *rig {
	r := &rig{Network: simnet.New(simnet.Config{}), t: t, warnings: make(chan string, 16)}
	client, server := must(r.Open(roce.Config{})), must(r.Open(roce.Config{}))
	rdma := must(smbdirect.Listen(server, netip.AddrPortFrom(server.GIDs()[0], 445), direct))
	tcp := must(net.Listen("tcp", "127.0.0.1:0"))
	dial := func(ctx context.Context) (*smbdirect.Conn, error) {
		return smbdirect.Dial(ctx, client, rdma.Addr(), direct)
	}
	config := Config{MaxConnections: maxConnections, Logger: slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelWarn}))}
	tcpEnd := func(conn net.Conn) end {
		t.Cleanup(func() { conn.Close() })
		return end{t: t, tcp: conn}
	}

	stopped := make(chan error)
	if serve {
		go func() { stopped <- Serve(t.Context(), rdma, netip.MustParseAddrPort(tcp.Addr().String()), config) }()
		r.ours, r.open = client, func() (end, end) {
			return end{t: t, direct: must(dial(t.Context()))}, tcpEnd(must(tcp.Accept()))
		}
	} else {
		go func() { stopped <- Connect(t.Context(), tcp, Upstream{dial, direct.Transfers}, config) }()
		r.ours, r.open = server, func() (end, end) {
			return tcpEnd(must(net.Dial("tcp", tcp.Addr().String()))), end{t: t, direct: must(rdma.Accept(t.Context()))}
		}
	}
	t.Cleanup(func() {
		if err := <-stopped; !errors.Is(err, context.Canceled) {
			t.Errorf("the bridge ended with %v", err)
		}
		tcp.Close()
		check(t, rdma.Close(), client.Close(), server.Close())
	})
	return r
}
