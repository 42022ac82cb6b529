package verbstest

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var transferTests = []test{
	{"Send", func(f *fixture) { sizes(f, verbs.OpSend) }},
	{"Write", func(f *fixture) { sizes(f, verbs.OpWrite) }},
	{"Read", func(f *fixture) { sizes(f, verbs.OpRead) }},
	{"ServerRequests", serverRequests},
	{"NoSGEs", noSGEs},
	{"ScatterGather", scatterGather},
	{"ReadScatters", readScatters},
	{"BurstInOrder", burst},
	{"ReadSeesEarlierWrite", readSeesWrite},
	{"ReadsBeyondORD", readsBeyondORD},
	{"CompletionsWaitForRead", completionsWaitForRead},
	{"Fence", fence},
	{"ServedAfterPollingStops", servedAfterPolling},
	{"BothWaysAtOnce", bothWays},
}

// transfer moves size bytes between odd offsets, and checks the bytes around
// them too.
func transfer(from, to *end, op verbs.Opcode, size int) {
	f := from.f
	f.Helper()
	const before, after = 3, 6
	total := before + size + after
	sender, receiver := from, to
	if op == verbs.OpRead {
		sender, receiver = to, from
	}
	src := must(sender.pd.Register(pattern(1+size, byte(size)), verbs.RemoteRead))(f)
	dst := receiver.alloc(total)
	id := uint64(size) | 1<<63
	switch op {
	case verbs.OpSend:
		spare := min(after, to.Limits.MaxMessage-int64(size)) // the limit holds for a receive too
		to.recv(id, part(dst, before, size+int(spare)))
		from.do(verbs.SendWR{ID: id, SGL: part(src, 1, size)})
		require.False(f, to.received(id, size).Invalidated)
	case verbs.OpWrite:
		from.do(verbs.SendWR{ID: id, Op: op, SGL: part(src, 1, size), Remote: dst.Remote().Add(before)})
		barrier(from, to)
	default:
		wc := from.do(verbs.SendWR{ID: id, Op: op, SGL: part(dst, before, size), Remote: src.Remote().Add(1)})
		f.equal(size, int(wc.Length), "bytes read")
	}
	got := dst.Bytes()
	f.holds(src.Bytes()[1:], got[before:before+size], "the data")
	f.holds(make([]byte, before+after), slices.Concat(got[:before], got[before+size:]), "the bytes around the data")
	f.empty(to.scq)
	f.empty(to.rcq)
	f.close(src, dst)
}

// The sizes take each length of padding, and pass a marker, an Ethernet segment
// and the largest FPDU.
func sizes(f *fixture, op verbs.Opcode) {
	c, s := f.pair()
	for _, size := range []int{0, 1, 2, 3, 4, 64, 511, 1500, 4097, 65537, f.cfg.LargestMessage} {
		transfer(c, s, op, size)
	}
}

func serverRequests(f *fixture) {
	c, s := f.pair()
	barrier(c, s)
	for _, op := range []verbs.Opcode{verbs.OpSend, verbs.OpWrite, verbs.OpRead} {
		transfer(s, c, op, 5001)
	}
}

func noSGEs(f *fixture) {
	c, s := f.pair()
	remote := s.alloc(1).Remote()
	c.do(verbs.SendWR{ID: 1, Op: verbs.OpWrite, Remote: remote})
	require.Zero(f, c.do(verbs.SendWR{ID: 2, Op: verbs.OpRead, Remote: remote}).Length)
	s.recv(3, []verbs.SGE{{}})
	c.do(verbs.SendWR{ID: 3, SGL: []verbs.SGE{{}}}) // an empty element needs no key
	s.received(3, 0)
}

// split describes data as one region for each length, the last taking the rest.
func (e *end) split(data []byte, lengths ...int) (sgl []verbs.SGE) {
	e.f.Helper()
	for _, n := range lengths {
		sgl = append(sgl, part(e.region(append(data[:n:n], 0), writable), 0, n)...)
		data = data[n:]
	}
	return append(sgl, e.region(data, writable).SGE())
}

func joined(sgl []verbs.SGE) (data []byte) {
	for _, sge := range sgl {
		data = append(data, sge.Buf...)
	}
	return data
}

func scatterGather(f *fixture) {
	if min(f.client.Limits.MaxSGE, f.server.Limits.MaxSGE) < 4 {
		f.Skip("a device takes fewer than 4 SGEs")
	}
	c, s := f.connect(terms{qp: verbs.QPConfig{MaxSendSGE: 4}}, terms{qp: verbs.QPConfig{MaxRecvSGE: 4}})
	data := pattern(9001, 1)
	gather := c.split(data, 1, 0, 4999)
	scatter, target := s.split(make([]byte, len(data)+10), 3000, 7, 0), s.alloc(len(data))
	s.recv(1, scatter)
	c.do(verbs.SendWR{Op: verbs.OpWrite, SGL: gather, Remote: target.Remote()})
	c.do(verbs.SendWR{SGL: gather})
	s.received(1, len(data))
	f.holds(placed(len(data)+10, 0, data), joined(scatter), "the Send")
	f.holds(data, target.Bytes(), "the Write")
}

func readScatters(f *fixture) {
	if f.client.Limits.MaxReadSGE < 2 {
		f.Skipf("a Read on %s has one SGE", f.client.Name)
	}
	c, s := f.connect(terms{qp: verbs.QPConfig{MaxSendSGE: 2}}, terms{})
	data := pattern(5000, 1)
	sink := c.split(make([]byte, len(data)), 1234)
	c.do(verbs.SendWR{Op: verbs.OpRead, SGL: sink, Remote: s.region(data, verbs.RemoteRead).Remote()})
	f.holds(data, joined(sink), "the Read")
}

func burst(f *fixture) {
	const count, slot = 100, 128
	c, s := f.pair()
	data, want := pattern(count*slot, 1), make([]byte, count*slot)
	src, dst := c.region(data, 0), s.alloc(len(data))
	size := func(i int) int { return i * 37 % slot }
	var wrs []verbs.SendWR
	for i := range count {
		s.recv(uint64(i), part(dst, i*slot, slot))
		wrs = append(wrs, verbs.SendWR{ID: uint64(i), SGL: part(src, i*slot, size(i))})
		copy(want[i*slot:], wrs[i].SGL[0].Buf)
	}
	c.post(wrs[:count/2]...)
	for _, wr := range wrs[count/2:] {
		c.post(wr)
	}
	for i := range count {
		c.sent(uint64(i), verbs.OpSend)
		s.received(uint64(i), size(i))
	}
	f.holds(want, dst.Bytes(), "the messages")
}

func readSeesWrite(f *fixture) {
	c, s := f.pair()
	data := pattern(70000, 1)
	remote, sink := s.alloc(len(data)).Remote(), c.alloc(len(data))
	c.post(verbs.SendWR{Op: verbs.OpWrite, SGL: whole(c.region(data, 0)), Remote: remote, Flags: verbs.Unsignaled},
		verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: whole(sink), Remote: remote})
	c.sent(1, verbs.OpRead)
	f.holds(data, sink.Bytes(), "what was read back")
}

func readsBeyondORD(f *fixture) {
	const count, size = 24, 2000
	two := terms{params: verbs.ConnParams{IRD: 2, ORD: 2}, link: verbs.QPParams{IRD: 2, ORD: 2}}
	c, s := f.connect(two, two)
	data := pattern(count*size, 1)
	source, sink := s.region(data, verbs.RemoteRead).Remote(), c.alloc(len(data))
	var wrs []verbs.SendWR
	for i := range count {
		wrs = append(wrs, verbs.SendWR{ID: uint64(i), Op: verbs.OpRead, SGL: part(sink, i*size, size), Remote: source.Add(i * size)})
	}
	c.post(wrs...)
	for id := range uint64(count) {
		c.sent(id, verbs.OpRead)
	}
	f.holds(data, sink.Bytes(), "the Reads")
}

func completionsWaitForRead(f *fixture) {
	f.client.skipIf(completesEarly)
	c, s := f.connect(terms{}, withReceive)
	c.post(verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: whole(c.alloc(70000)), Remote: s.alloc(70000).Remote()},
		verbs.SendWR{ID: 2, Op: verbs.OpWrite, SGL: whole(c.alloc(1)), Remote: s.alloc(1).Remote()},
		verbs.SendWR{ID: 3})
	c.sent(1, verbs.OpRead)
	c.sent(2, verbs.OpWrite)
	c.sent(3, verbs.OpSend)
}

// Without the fence, the Send would carry the sink's old contents.
func fence(f *fixture) {
	c, s := f.pair()
	data := pattern(70000, 1)
	relay, echo := whole(c.alloc(len(data))), s.alloc(len(data))
	s.recv(3, whole(echo))
	c.post(verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: relay, Remote: s.region(data, verbs.RemoteRead).Remote()},
		verbs.SendWR{ID: 2, SGL: relay, Flags: verbs.Fence})
	c.sent(1, verbs.OpRead)
	c.sent(2, verbs.OpSend)
	s.received(3, len(data))
	f.holds(data, echo.Bytes(), "what was read and then sent")
}

func servedAfterPolling(f *fixture) {
	c, s := f.pair()
	data := pattern(64, 1)
	source := s.region(data, verbs.RemoteRead).Remote()
	for range 200 {
		f.empty(s.rcq)
	}
	f.holds(data, c.read(source, len(data)), "a Read of an idle application's memory")
}

func bothWays(f *fixture) {
	c, s := f.pair()
	barrier(c, s)
	ends := []*end{c, s}
	var source, sink, target [2]verbs.MR
	size := min(f.cfg.LargestMessage, 64<<20)
	for i, e := range ends {
		source[i], sink[i], target[i] = e.region(pattern(size, byte(i)), verbs.RemoteRead), e.alloc(size), e.alloc(size)
	}
	for i, e := range ends {
		e.post(verbs.SendWR{Op: verbs.OpWrite, SGL: whole(source[i]), Remote: target[1-i].Remote(), Flags: verbs.Unsignaled},
			verbs.SendWR{Op: verbs.OpRead, SGL: whole(sink[i]), Remote: source[1-i].Remote()})
	}
	for i, e := range ends {
		e.sent(0, verbs.OpRead)
		f.holds(source[1-i].Bytes(), sink[i].Bytes(), "the Read")
	}
	for i, e := range ends {
		barrier(e, ends[1-i])
		f.holds(source[i].Bytes(), target[1-i].Bytes(), "the Write")
	}
}
