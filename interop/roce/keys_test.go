//go:build interop

package roce_test

import (
	"testing"

	"github.com/verbena-rdma/verbena/verbs"
)

const readWrite = verbs.RemoteRead | verbs.RemoteWrite

// The parts of the responder's memory that the tests' keys expose.
var firstPart, secondPart = span{1001, 9000}, span{20000, 5000}

// bind has the responder bind one of its windows, and returns the new key.
func (c connection) bind(window verbs.RKey, s span, access verbs.Access) verbs.RKey {
	c.t.Helper()
	key := c.to.postBind(c.toQP, window, s, access)
	expect(c.t, c.to, 0, verbs.StatusSuccess)
	return key
}

// reaches checks that a WRITE and a READ of remote reach the responder's span s.
func (c connection) reaches(remote verbs.Remote, s span) {
	c.t.Helper()
	local := span{0, s.n}
	data := scramble(c.from, local)
	c.do(request{op: verbs.OpWrite, spans: []span{local}, remote: remote}, verbs.StatusSuccess)
	expectBytes(c.t, c.to, s.offset, data)
	data = scramble(c.to, s)
	c.do(request{op: verbs.OpRead, spans: []span{local}, remote: remote}, verbs.StatusSuccess)
	expectBytes(c.t, c.from, 0, data)
}

// cannotWrite checks that a WRITE to remote is refused, which ends the connection.
func (c connection) cannotWrite(remote verbs.Remote) {
	c.t.Helper()
	c.refused(request{op: verbs.OpWrite, spans: []span{{0, 16}}, remote: remote}, verbs.StatusRemoteAccess)
}

// invalidations are the ways to end the validity of one of the responder's keys.
var invalidations = map[string]func(c connection, key verbs.RKey){
	"local invalidate": func(c connection, key verbs.RKey) {
		c.reversed().do(request{op: verbs.OpLocalInvalidate, invalidate: key}, verbs.StatusSuccess)
	},
	"SEND Only with invalidate": func(c connection, key verbs.RKey) { c.sendInvalidate(key, 10) },
	"SEND Last with invalidate": func(c connection, key verbs.RKey) { c.sendInvalidate(key, 2500) },
}

func (c connection) sendInvalidate(key verbs.RKey, size int) {
	c.t.Helper()
	s := span{100000, size}
	data, r := scramble(c.from, s), request{op: verbs.OpSendInvalidate, spans: []span{s}, invalidate: key}
	c.to.postReceive(c.toQP, r.id, s)
	c.do(r, verbs.StatusSuccess)
	c.expectReceive(r, size)
	expectBytes(c.t, c.to, s.offset, data)
}

func TestType1Window(t *testing.T) {
	setup{}.bothWays(t, func(t *testing.T, from, to end) {
		another := func() connection { return connect(t, from, to, options{}) }
		c := another()
		first := c.bind(to.allocWindow(verbs.MWType1), firstPart, readWrite)
		c.reaches(firstPart.remote(first), firstPart)
		another().reaches(firstPart.remote(first), firstPart)
		if isOurs(to) { // rxe checks the bounds of the region, not those of the window.
			another().cannotWrite(firstPart.remote(first).Add(firstPart.n - 15))
		}

		second := c.bind(first, secondPart, readWrite)
		c.reaches(secondPart.remote(second), secondPart)
		another().cannotWrite(firstPart.remote(first))
		another().cannotWrite(secondPart.remote(c.bind(second, secondPart, verbs.RemoteRead)))
	})
}

func TestType2Window(t *testing.T) {
	setup{}.bothWays(t, func(t *testing.T, from, to end) {
		for name, invalidate := range invalidations {
			t.Log(name)
			c := connect(t, from, to, options{})
			key := c.bind(to.allocWindow(verbs.MWType2), firstPart, readWrite)
			c.reaches(firstPart.remote(key), firstPart)
			connect(t, from, to, options{}).cannotWrite(firstPart.remote(key))
			invalidate(c, key)

			key = c.bind(key, secondPart, readWrite|verbs.ZeroBased)
			c.reaches(verbs.Remote{RKey: key}, secondPart)
			invalidate(c, key)
			c.cannotWrite(verbs.Remote{RKey: key})
		}
	})
}

// Linux keeps fast registration for its kernel, so here rxe only uses and invalidates our keys.
func TestFastRegistration(t *testing.T) {
	ours, linux := setup{}.open(t)
	for name, invalidate := range invalidations {
		t.Log(name)
		c := connect(t, linux, ours, options{})
		mr, err := ours.pd.AllocFastMR(4)
		must(t, err)
		var remote verbs.Remote
		for _, s := range []span{firstPart, secondPart} {
			remote = verbs.Remote{Addr: 0xabc000 + verbs.Address(s.offset), RKey: mr.Key().Next()}
			ours.postSend(c.toQP, verbs.SendWR{Op: verbs.OpFastRegister, Flags: verbs.Signaled, Registration: &verbs.Registration{
				MR: mr, Key: remote.RKey, Bytes: s.in(ours.memory), Addr: remote.Addr, Access: verbs.LocalWrite | readWrite,
			}})
			expect(t, ours, 0, verbs.StatusSuccess)
			c.reaches(remote, s)
			invalidate(c, remote.RKey)
		}
		c.cannotWrite(remote)
	}
}
