package bridge

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/verbena-rdma/verbena/internal/smb/smb2"
	"github.com/verbena-rdma/verbena/smbdirect"
	"github.com/verbena-rdma/verbena/verbs"
)

// maxInline is the largest READ or WRITE that stays in its message. Every peer reassembles that
// much, and it covers named pipes, whose reads could keep a region forever.
const maxInline = 64 << 10

// connecting stands in for an SMB Direct client: it exposes the data of a large plain request, and
// shows the server one that names an RDMA channel.
type connecting struct {
	pending[exposure]
	server *smbdirect.Conn
	// perCompound is how many regions are sure to fit at once. Waiting for one more in the same
	// message would be waiting for a response to it.
	perCompound int
	// channel holds the best smb2.Channel of the dialect that the server has chosen.
	channel atomic.Uint32
}

// exposure is our memory that a request names.
type exposure struct {
	region *smbdirect.Region
	// data lies in buffer, which is recycled after the response.
	data, buffer []byte
}

func newConnecting(server *smbdirect.Conn, transfers int) *connecting {
	return &connecting{server: server, perCompound: transfers}
}

func (c *connecting) toDirect(ctx context.Context, message []byte) error {
	requests, err := smb2.Split(message)
	if err != nil {
		return err
	}
	var pieces [][]byte
	exposed, lent := 0, false
	for _, request := range requests {
		plain, ok := c.worthPlacing(request)
		if !ok || exposed == c.perCompound {
			pieces = append(pieces, request)
			continue
		}
		e := new(exposure)
		if request.Command() == smb2.Write && len(message)-len(plain.Buffer) <= headerRoom {
			e.data, e.buffer, lent = plain.Buffer, message, true
		} else {
			// A WRITE is copied out of a message that is much longer, which it would keep in memory.
			// A READ starts with zeros, since only the server knows how much it really places.
			e.buffer = newBuffer(int(plain.Length))
			clear(e.buffer[copy(e.buffer, plain.Buffer):])
			e.data = e.buffer
		}
		direct, err := c.expose(ctx, request, e)
		if err != nil {
			return err
		}
		pieces, exposed = append(pieces, direct...), exposed+1
	}

	if !lent {
		defer recycle(message)
	}
	if exposed > 0 {
		message = slices.Concat(pieces...)
	}
	return withCure(c.server.Send(ctx, message), "set `smb2 max write = 131072` on the server, "+
		"or use SMB 3 without signing and encryption, with --max-transfer as large as the client's writes")
}

// worthPlacing returns the request's fields if it is a large READ or WRITE that may be changed. One
// that is malformed is the server's to refuse.
func (c *connecting) worthPlacing(request smb2.PDU) (smb2.Request, bool) {
	if !request.IsTransfer() || request.Signed() || smb2.Channel(c.channel.Load()) == smb2.Inline {
		return smb2.Request{}, false
	}
	r, err := request.Request()
	return r, err == nil && r.Channel == smb2.Inline &&
		r.Length > maxInline && uint64(r.Length) <= uint64(c.server.Negotiated().MaxTransferSize)
}

// expose gives e its region, and returns the form of request that names it.
func (c *connecting) expose(ctx context.Context, request smb2.PDU, e *exposure) (pieces [][]byte, err error) {
	access := verbs.RemoteRead
	if request.Command() == smb2.Read {
		access = verbs.RemoteWrite
	}
	if e.region, err = c.server.Expose(ctx, e.data, access); err != nil {
		return nil, err
	}
	return request.WithRequest(smb2.Request{
		Channel: smb2.Channel(c.channel.Load()),
		Length:  uint32(len(e.data)),
		Buffer:  smbdirect.AppendDescriptors(nil, e.region.Descriptors()),
	}), c.add(request, e)
}

func (c *connecting) toTCP(_ context.Context, message []byte) (f frame, err error) {
	responses, err := c.split(message)
	if responses == nil {
		f.add(message)
		return f, err
	}
	for _, response := range responses {
		if response.Command() == smb2.Negotiate {
			if server, err := response.Server(); err == nil {
				c.channel.Store(uint32(server.Dialect.Channel()))
			}
		}
		e := c.finish(response)
		if e == nil {
			f.add(response)
		} else if err := c.addPlain(&f, response, e); err != nil {
			return f, err
		}
	}
	return f, nil
}

// addPlain takes e back from the server, and adds the inline form of its response to f.
func (c *connecting) addPlain(f *frame, response smb2.PDU, e *exposure) error {
	e.region.Close()
	f.buffers = append(f.buffers, e.buffer)
	if response.Command() == smb2.Write {
		if response.Succeeded() {
			c.bytes.written.Add(uint64(len(e.data)))
		}
		f.add(response)
		return nil
	}
	result, err := response.ReadResult()
	if err != nil || result.Placed == 0 || len(result.Data) > 0 { // A server may ignore the channel.
		f.add(response)
		return err
	}
	if err := checkRead(response, uint64(result.Placed), len(e.data)); err != nil {
		return err
	}
	c.bytes.read.Add(uint64(result.Placed))
	f.add(response.WithReadResult(smb2.ReadResult{Data: e.data[:result.Placed]})...)
	return nil
}
