package verbstest

import "github.com/goiwarp/iwarp/verbs"

var ucTests = []test{
	{"Transfer", ucTransfer},
	{"NoReceiveDrops", ucNoReceive},
	{"NoReadsOrAtomics", ucOpcodes},
	{"AbsentPeer", ucAbsentPeer},
}

var unreliable = terms{qp: verbs.QPConfig{Type: verbs.UC}}

func ucTransfer(f *fixture) {
	c, s := f.joined(unreliable, unreliable)
	f.equal(verbs.UC, c.qp.Config().Type)
	c.inState(verbs.QPReadyToSend)
	for _, size := range []int{0, 1, 5000} {
		transfer(c, s, verbs.OpSend, size)
		transfer(s, c, verbs.OpWrite, size)
	}
	f.need(verbs.FeatureSendImm | verbs.FeatureWriteImm)
	for _, op := range []verbs.Opcode{verbs.OpSendImm, verbs.OpWriteImm} {
		target := s.alloc(8)
		s.recv(1, whole(target))
		c.do(verbs.SendWR{Op: op, SGL: whole(c.region(word(9), 0)), Remote: target.Remote(), Imm: 7})
		wc := s.expect(s.rcq, 1, verbs.StatusOK)
		f.equal([]any{true, uint64(7), uint32(8)}, []any{wc.HasImm, wc.Imm, wc.Length}, "HasImm, Imm and Length of a %v", op)
		f.holds(word(9), target.Bytes(), "the data")
	}
}

func ucNoReceive(f *fixture) {
	c, s := f.joined(unreliable, unreliable)
	mark, seen := s.alloc(1), make([]byte, 1)
	c.do(verbs.SendWR{SGL: whole(c.alloc(5000))})
	c.do(verbs.SendWR{Op: verbs.OpWrite, SGL: whole(c.region([]byte{1}, 0)), Remote: mark.Remote()})
	f.ok(f.spin(func() (bool, error) {
		err := s.qp.Peek(mark, 0, seen)
		return seen[0] == 1, err
	}))
	transfer(c, s, verbs.OpSend, 9)
}

func ucOpcodes(f *fixture) {
	f.need(verbs.FeatureAtomics)
	c, s := f.joined(unreliable, unreliable)
	for _, op := range []verbs.Opcode{verbs.OpRead, verbs.OpFetchAdd, verbs.OpCmpSwap, verbs.OpSendInvalidate} {
		f.is(c.tryPost(verbs.SendWR{Op: op, SGL: whole(c.alloc(8)), Remote: s.alloc(8).Remote()}), verbs.ErrInvalid, "%v", op)
	}
	barrier(c, s)
}

func ucAbsentPeer(f *fixture) {
	c, s := f.joined(unreliable, unreliable)
	f.close(s.qp)
	for id := range uint64(3) {
		c.do(verbs.SendWR{ID: id, SGL: whole(c.alloc(span))})
	}
	c.inState(verbs.QPReadyToSend)
}
