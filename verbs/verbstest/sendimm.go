package verbstest

import (
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var sendImmediateTests = []test{
	{"Sizes", sendImmediate},
	{"Solicited", sendImmediateSolicited},
	{"Conn", sendImmediateConn},
}

func sendImmediate(f *fixture) {
	f.need(verbs.FeatureSendImm)
	c, s := f.pair()
	for size, imm := range map[int]uint64{0: 0x81020304, 5: 0, 70000: 1} {
		data, dst := pattern(size+1, 1), s.alloc(size+1)
		s.recv(1, whole(dst))
		c.do(verbs.SendWR{Op: verbs.OpSendImm, SGL: part(c.region(data, 0), 0, size), Imm: imm})
		wc := s.received(1, size)
		require.True(f, wc.HasImm && !wc.Invalidated, "%+v", wc)
		f.equal(imm, wc.Imm)
		f.holds(placed(size+1, 0, data[:size]), dst.Bytes(), "the message")
	}
	s.recv(2, nil)
	c.do(verbs.SendWR{})
	require.False(f, s.received(2, 0).HasImm, "a plain Send")
	if !c.Features.Has(verbs.FeatureImm64) {
		f.is(c.tryPost(verbs.SendWR{Op: verbs.OpSendImm, Imm: 1 << 32}), errors.ErrUnsupported)
	}
}

func sendImmediateSolicited(f *fixture) {
	f.need(verbs.FeatureSendImm)
	solicits(f, verbs.OpSendImm)
}

func sendImmediateConn(f *fixture) {
	f.need(verbs.FeatureSendImm)
	c, s := f.conns(verbs.ConnConfig{})
	src := must(c.Alloc(5, 0))(f)
	copy(src.Bytes(), "hello")
	f.ok(c.Do(f.ctx, verbs.SendWR{Op: verbs.OpSendImm, SGL: whole(src), Imm: 7}))
	err := errOf(s.Recv(f.ctx))
	f.is(err, verbs.ErrInvalid)
	require.ErrorContains(f, err, "RecvMessage")
	f.equal(verbs.Message{Op: verbs.OpRecv, Data: []byte("hello"), Length: 5, Imm: 7, HasImm: true}, must(s.RecvMessage(f.ctx))(f))
	f.close(c, s)
}
