package bridge

import (
	"context"
	"fmt"
	"slices"

	"github.com/verbena-rdma/verbena/internal/smb/smb2"
	"github.com/verbena-rdma/verbena/smbdirect"
	"github.com/verbena-rdma/verbena/verbs"
)

// maxDescriptors bounds the list of one request, which is kept until the response.
const maxDescriptors = 256

// serving stands in for an SMB Direct server: it moves the data of a request that names an RDMA
// channel, and shows the real server a plain request.
type serving struct {
	pending[clientBuffer]
	client *smbdirect.Conn
}

// clientBuffer is the memory that a request has named.
type clientBuffer struct {
	descriptors []smbdirect.Descriptor
	length      int
	invalidate  bool
}

func newServing(client *smbdirect.Conn) *serving { return &serving{client: client} }

func (s *serving) toTCP(ctx context.Context, message []byte) (f frame, err error) {
	requests, err := smb2.Split(message)
	if requests == nil {
		f.add(message)
		return f, err
	}
	for _, request := range requests {
		if request.Channel() == smb2.Inline {
			f.add(request)
		} else if err := s.addPlain(ctx, &f, request); err != nil {
			return f, err
		}
	}
	return f, nil
}

// addPlain adds the inline form of request to f. A WRITE goes on only with all of its data.
func (s *serving) addPlain(ctx context.Context, f *frame, request smb2.PDU) error {
	buffer, err := s.bufferOf(request)
	if err != nil {
		return err
	}
	if err := s.add(request, buffer); err != nil {
		return err
	}
	plain := smb2.Request{Length: uint32(buffer.length)}
	if request.Command() == smb2.Write {
		if err := f.fits(buffer.length); err != nil {
			return err
		}
		plain.Buffer = newBuffer(buffer.length)
		if err := s.client.ReadRemote(ctx, plain.Buffer, buffer.descriptors); err != nil {
			return fmt.Errorf("fetching the data of WRITE %d: %w", request.MessageID(), err)
		}
		f.buffers = append(f.buffers, plain.Buffer)
		s.bytes.written.Add(uint64(buffer.length))
	}
	f.add(request.WithRequest(plain)...)
	return nil
}

func (s *serving) bufferOf(request smb2.PDU) (*clientBuffer, error) {
	refuse := func(format string, args ...any) (*clientBuffer, error) {
		return nil, fmt.Errorf("%v %d %w", request.Command(), request.MessageID(), fmt.Errorf(format, args...))
	}
	r, err := request.Request()
	switch limit := s.client.Negotiated().MaxTransferSize; {
	case err != nil:
		return nil, err
	case request.Signed():
		return refuse("is signed and names an RDMA channel, which the bridge cannot take out; " +
			"turn signing off, or the client's direct placement")
	case uint64(r.Length) > uint64(limit):
		return refuse("is for %d bytes, above the limit of %d; raise --max-transfer", r.Length, limit)
	case len(r.Buffer) > maxDescriptors*smbdirect.DescriptorSize:
		return refuse("has more than %d descriptors; lower the client's read and write sizes", maxDescriptors)
	}
	descriptors, err := smbdirect.ParseDescriptors(r.Buffer, int(r.Length))
	if err != nil {
		return refuse("has a %w", err)
	}
	return &clientBuffer{descriptors, int(r.Length), r.Channel == smb2.RDMAInvalidate}, nil
}

func (s *serving) toDirect(ctx context.Context, message []byte) error {
	responses, err := s.split(message)
	if err != nil {
		return err
	}
	var pieces [][]byte
	var token *verbs.RKey
	changed := false
	for _, response := range responses {
		buffer := s.finish(response)
		placed, err := s.place(ctx, response, buffer)
		switch {
		case err != nil:
			return err
		case placed == 0:
			pieces = append(pieces, response)
		default:
			pieces, changed = append(pieces, response.WithReadResult(smb2.ReadResult{Placed: uint32(placed)})...), true
		}
		// A message can invalidate one key. Linux's client counts on it, after an error too.
		if token == nil && buffer != nil && buffer.invalidate {
			token = &buffer.descriptors[0].Token
		}
	}

	defer recycle(message)
	if changed {
		message = slices.Concat(pieces...)
	}
	if token != nil {
		err = s.client.SendInvalidate(ctx, message, *token)
	} else {
		err = s.client.Send(ctx, message)
	}
	return withCure(err, "lower the client's read size (for a Linux mount, rsize=131072), or turn encryption and signing off")
}

// place moves the data of a READ response into the client's buffer, if it named one.
func (s *serving) place(ctx context.Context, response smb2.PDU, buffer *clientBuffer) (int, error) {
	if buffer == nil || response.Command() != smb2.Read {
		return 0, nil
	}
	result, err := response.ReadResult()
	switch n := len(result.Data); {
	case err != nil:
		return 0, err
	case n == 0 && result.Placed != 0: // The client would take that for data in its buffer.
		return 0, fmt.Errorf("the server answered the plain READ %d as if it had placed %d bytes", response.MessageID(), result.Placed)
	case n == 0:
		return 0, nil
	}
	if err := checkRead(response, uint64(len(result.Data)), buffer.length); err != nil {
		return 0, err
	}
	if err := s.client.WriteRemote(ctx, result.Data, buffer.descriptors); err != nil {
		return 0, fmt.Errorf("placing the data of READ %d: %w", response.MessageID(), err)
	}
	s.bytes.read.Add(uint64(len(result.Data)))
	return len(result.Data), nil
}
