package verbstest

import (
	"bytes"
	"slices"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var postTests = []test{
	{"Nothing", postNothing},
	{"StopsAtFirstBadSend", badSends},
	{"StopsAtFirstBadReceive", badReceives},
	{"MessageTooLarge", messageTooLarge},
	{"DescriptorsAreCopied", descriptorsCopied},
	{"Inline", inline},
	{"Unsignaled", unsignaled},
	{"ReceiveQueueFull", receiveQueueFull},
	{"SendSlotIsFreedByPoll", sendQueueFull},
	{"UnsignaledWorkFillsQueue", unsignaledFills},
	{"BurstNeedsNoPoll", burstNeedsNoPoll},
}

func postNothing(f *fixture) {
	c, _ := f.pair()
	require.Zero(f, must(c.qp.PostSend(nil))(f))
	require.Zero(f, must(c.qp.PostRecv(nil))(f))
	require.Zero(f, must(c.scq.Poll(nil))(f))
	f.empty(c.scq)
}

func badSends(f *fixture) {
	c, s := f.pair()
	granted := c.qp.Config()
	mr, remote := c.alloc(granted.MaxInline+1), s.alloc(8).Remote()
	for why, bad := range map[string]verbs.SendWR{
		"a receive's opcode":        {Op: verbs.OpRecv},
		"an unknown opcode":         {Op: 200},
		"an unknown flag":           {Flags: 0x80},
		"too many SGEs":             {SGL: slices.Repeat(part(mr, 0, 1), granted.MaxSendSGE+1)},
		"too much inline":           {SGL: whole(mr), Flags: verbs.Inline},
		"Imm on a Send":             {Imm: 1},
		"Imm on a Write":            {Op: verbs.OpWrite, Remote: remote, Imm: 1},
		"a key to revoke on a Send": {Invalidate: remote.RKey},
		"a bind on a Send":          {Bind: verbs.Bind{MR: mr}},
		"an inline Read":            {Op: verbs.OpRead, SGL: part(mr, 0, 1), Remote: remote, Flags: verbs.Inline},
	} {
		s.recv(1, nil)
		n, err := c.qp.PostSend([]verbs.SendWR{{ID: 1}, bad, {ID: 3}})
		f.is(err, verbs.ErrInvalid, why)
		f.equal(1, n, why)
		c.sent(1, verbs.OpSend)
		s.received(1, 0)
	}
	barrier(c, s)

	if lim := c.Limits; lim.MaxReadSGE < lim.MaxSGE {
		c, _ = f.connect(terms{qp: verbs.QPConfig{MaxSendSGE: lim.MaxReadSGE + 1}}, terms{})
		sgl := slices.Repeat(whole(c.alloc(1)), lim.MaxReadSGE+1)
		beyond(f, c.tryPost(verbs.SendWR{Op: verbs.OpRead, SGL: sgl}), lim.MaxReadSGE)
	}
}

func badReceives(f *fixture) {
	c, s := f.pair()
	limit := s.qp.Config().MaxRecvSGE
	n, err := s.qp.PostRecv([]verbs.RecvWR{{ID: 1}, {ID: 2, SGL: slices.Repeat(whole(s.alloc(1)), limit+1)}, {ID: 3}})
	beyond(f, err, limit)
	f.equal(1, n)
	c.do(verbs.SendWR{})
	s.received(1, 0)
	barrier(c, s)
}

func messageTooLarge(f *fixture) {
	lim := f.client.Limits
	each := lim.MaxMessage/int64(lim.MaxSGE) + 1
	if each > int64(f.cfg.LargestMessage) {
		f.Skipf("passing the device's limit needs a LargestMessage of %d", each)
	}
	c, s := f.connect(terms{qp: verbs.QPConfig{MaxSendSGE: lim.MaxSGE}}, terms{})
	sgl := slices.Repeat(whole(c.alloc(int(each))), lim.MaxSGE)
	beyond(f, c.tryPost(verbs.SendWR{SGL: sgl}), lim.MaxMessage)
	barrier(c, s)
}

// stall posts a Read as request 0. A fenced request behind it is then still
// queued when its post returns, on all but the fastest devices.
func stall(c, s *end) {
	c.f.Helper()
	c.post(verbs.SendWR{Op: verbs.OpRead, SGL: whole(c.alloc(64 << 10)), Remote: s.alloc(64 << 10).Remote()})
}

func descriptorsCopied(f *fixture) {
	c, s := f.pair()
	data := pattern(32, 1)
	dst := s.alloc(len(data))
	recvs := []verbs.RecvWR{{ID: 1, SGL: whole(dst)}}
	sends := []verbs.SendWR{{ID: 2, SGL: whole(c.region(data, 0)), Flags: verbs.Fence}}
	must(s.qp.PostRecv(recvs))(f)
	clear(recvs[0].SGL)
	clear(recvs)
	stall(c, s)
	c.post(sends...)
	clear(sends[0].SGL)
	clear(sends)
	c.sent(0, verbs.OpRead)
	c.sent(2, verbs.OpSend)
	s.received(1, len(data))
	f.holds(data, dst.Bytes(), "the message")
}

func inline(f *fixture) {
	limit := f.client.Limits.MaxInline
	if limit == 0 {
		f.Skipf("%s sends nothing inline", f.client.Name)
	}
	c, s := f.connect(terms{qp: verbs.QPConfig{MaxInline: limit, MaxSendSGE: 2}}, terms{})
	for _, size := range []int{0, 1, limit} {
		data := pattern(size, 1)
		message, written := s.alloc(limit), s.alloc(limit)
		buf := bytes.Clone(data) // in no region
		sgl := []verbs.SGE{{Buf: buf[:size/2]}, {Buf: buf[size/2:]}}
		s.recv(3, whole(message))
		stall(c, s)
		c.post(verbs.SendWR{ID: 1, Op: verbs.OpWrite, SGL: sgl, Remote: written.Remote(), Flags: verbs.Inline | verbs.Fence},
			verbs.SendWR{ID: 2, SGL: sgl, Flags: verbs.Inline})
		clear(buf)
		c.sent(0, verbs.OpRead)
		c.sent(1, verbs.OpWrite)
		c.sent(2, verbs.OpSend)
		s.received(3, size)
		f.holds(placed(limit, 0, data), message.Bytes(), "an inline Send")
		f.holds(placed(limit, 0, data), written.Bytes(), "an inline Write")
	}
}

// The rounds use each slot of the queue several times.
func unsignaled(f *fixture) {
	c, s := f.connect(terms{qp: verbs.QPConfig{SendDepth: 4}}, terms{})
	local, remote := whole(c.alloc(8)), s.alloc(8).Remote()
	for id := range uint64(5) {
		s.recv(id, nil)
		c.post(verbs.SendWR{Flags: verbs.Unsignaled},
			verbs.SendWR{Op: verbs.OpWrite, SGL: local, Remote: remote, Flags: verbs.Unsignaled},
			verbs.SendWR{Op: verbs.OpRead, SGL: local, Remote: remote, Flags: verbs.Unsignaled},
			verbs.SendWR{ID: id + 1, Op: verbs.OpRead, SGL: local, Remote: remote})
		c.sent(id+1, verbs.OpRead)
		s.received(id, 0)
		f.empty(c.scq)
	}
}

// overfill posts one request more than a queue holds.
func overfill[WR any](f *fixture, post func([]WR) (int, error), depth int) {
	f.Helper()
	n, err := post(make([]WR, depth+1))
	f.is(err, verbs.ErrQueueFull)
	f.is(err, syscall.ENOMEM)
	f.equal(depth, n, "requests taken")
}

func receiveQueueFull(f *fixture) {
	c, s := f.connect(terms{}, terms{qp: verbs.QPConfig{RecvDepth: 4}})
	overfill(f, s.qp.PostRecv, s.qp.Config().RecvDepth)
	c.do(verbs.SendWR{})
	c.read(s.alloc(1).Remote(), 1) // so the receive has completed
	overfill(f, s.qp.PostRecv, 0)
	s.received(0, 0)
	overfill(f, s.qp.PostRecv, 1)
}

func sendQueueFull(f *fixture) {
	c, s := f.connect(terms{qp: verbs.QPConfig{SendDepth: 4}}, terms{})
	depth := c.qp.Config().SendDepth
	must(s.qp.PostRecv(make([]verbs.RecvWR, depth+1)))(f)
	overfill(f, c.qp.PostSend, depth)
	for range depth {
		s.received(0, 0)
	}
	overfill(f, c.qp.PostSend, 0)
	c.sent(0, verbs.OpSend)
	overfill(f, c.qp.PostSend, 1)
}

func unsignaledFills(f *fixture) {
	c, s := f.connect(terms{qp: verbs.QPConfig{SendDepth: 4}}, terms{})
	for range c.qp.Config().SendDepth {
		s.recv(0, nil)
		c.post(verbs.SendWR{Flags: verbs.Unsignaled})
		s.received(0, 0)
	}
	f.empty(c.scq)
	overfill(f, c.qp.PostSend, 0)
}

// A backend may gather posts, but must not wait for a poll to send them.
func burstNeedsNoPoll(f *fixture) {
	c, s := f.pair()
	barrier(c, s)
	for id := range uint64(5) {
		s.recv(id, nil)
		c.post(verbs.SendWR{ID: id})
	}
	for id := range uint64(5) {
		s.received(id, 0)
	}
}
