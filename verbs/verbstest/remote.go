package verbstest

import (
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var remoteErrorTests = []test{
	{"Access", remoteAccessError},
	{"InvalidRequest", remoteInvalidRequest},
	{"Operation", remoteOperationError},
	{"Deny", deny},
	{"UnequalMTUs", unequalMTUs},
}

// guilty posts wr, unsignaled and between two good Writes. It must be the one to
// fail, and end both QPs.
func guilty(c, s *end, wr verbs.SendWR, statuses ...verbs.Status) {
	f := c.f
	f.Helper()
	data, target := c.region(pattern(1, 1), 0), s.alloc(2)
	wr.ID, wr.Flags = 2, verbs.Unsignaled
	c.post(verbs.SendWR{ID: 1, Op: verbs.OpWrite, SGL: whole(data), Remote: target.Remote()}, wr,
		verbs.SendWR{ID: 3, Op: verbs.OpWrite, SGL: whole(data), Remote: target.Remote().Add(1)})
	c.sent(1, verbs.OpWrite)
	failed := c.expect(c.scq, 2, statuses...)
	require.Error(f, failed.Cause)
	f.is(c.ended(), failed.Cause)
	f.is(c.expect(c.scq, 3, verbs.StatusFlushed).Cause, failed.Cause, "the cause of what is flushed")
	require.NotErrorIs(f, s.ended(), verbs.ErrDisconnected)
	f.holds(placed(2, 0, data.Bytes()), target.Bytes(), "the Writes around the request")
}

// reported checks the event of a QP that has refused a request.
func (e *end) reported(want verbs.EventType) {
	e.f.Helper()
	if !e.departs(noAccessEvent) {
		ev := e.event(want)
		e.f.same(e.qp, ev.QP, "the event's QP")
		require.Error(e.f, ev.Err)
	}
}

// rights are what each opcode needs at the peer.
var rights = map[verbs.Opcode]verbs.Access{
	verbs.OpWrite: verbs.RemoteWrite, verbs.OpRead: verbs.RemoteRead, verbs.OpFetchAdd: verbs.RemoteAtomic,
}

func remoteAccessError(f *fixture) {
	f.need(verbs.FeatureAtomics)
	for op, right := range rights {
		c, s := f.joined(terms{}, withReceive)
		g := s.guarded(s.pd, (readWrite|verbs.RemoteAtomic)&^right)
		guilty(c, s, verbs.SendWR{Op: op, SGL: whole(c.region(word(1), verbs.LocalWrite)), Remote: g.Remote(), Atomic: verbs.Atomic{Add: 1}},
			verbs.StatusRemoteAccess)
		s.flushed(s.rcq, 1)
		s.reported(verbs.EventQPAccessError)
		f.intact(g)
	}
}

func remoteInvalidRequest(f *fixture) {
	c, s := f.joined(terms{}, terms{})
	s.recv(1, whole(s.alloc(span)))
	statuses := []verbs.Status{verbs.StatusRemoteInvalidRequest}
	if s.departs(vagueLength) {
		statuses = append(statuses, verbs.StatusRemoteOperation)
	}
	guilty(c, s, verbs.SendWR{SGL: whole(c.alloc(span + 1))}, statuses...)
	require.Error(f, s.faulted(s.rcq, 1, verbs.StatusLocalLength).Cause)
}

func remoteOperationError(f *fixture) {
	c, s := f.joined(terms{}, terms{})
	g := s.guarded(s.pd, 0)
	s.recv(1, whole(g))
	guilty(c, s, verbs.SendWR{SGL: whole(c.alloc(span))}, verbs.StatusRemoteOperation)
	require.Error(f, s.faulted(s.rcq, 1, verbs.StatusLocalProtection).Cause)
	f.intact(g)
}

func deny(f *fixture) {
	f.need(verbs.FeatureAtomics)
	for denied, right := range rights {
		c, s := f.joined(terms{}, terms{link: verbs.QPParams{Deny: right}})
		g := s.guarded(s.pd, readWrite|verbs.RemoteAtomic)
		wr := verbs.SendWR{SGL: whole(c.alloc(8)), Remote: s.region(word(0), readWrite|verbs.RemoteAtomic).Remote()}
		for wr.Op = range rights {
			if wr.Op != denied {
				c.do(wr)
			}
		}
		wr.Op, wr.Remote, wr.Atomic.Add = denied, g.Remote(), 1
		c.post(wr)
		c.expect(c.scq, 0, verbs.StatusRemoteInvalidRequest, verbs.StatusRemoteAccess) // adapters differ
		_ = s.ended()
		f.intact(g)
	}
}

func unequalMTUs(f *fixture) {
	const small, large = 256, 512
	for _, mtus := range [][2]int{{large, small}, {small, large}} {
		for _, op := range []verbs.Opcode{verbs.OpWrite, verbs.OpSend} {
			c, s := f.joined(terms{link: verbs.QPParams{MTU: mtus[0]}}, terms{link: verbs.QPParams{MTU: mtus[1]}})
			transfer(c, s, op, small)
			target := s.alloc(4 * large)
			s.recv(1, whole(target))
			c.post(verbs.SendWR{ID: 2, Op: op, SGL: whole(c.alloc(4 * large)), Remote: target.Remote()})
			c.expect(c.scq, 2, verbs.StatusRemoteInvalidRequest)
			_ = s.ended()
		}
	}
}
