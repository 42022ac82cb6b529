package verbstest

import (
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var memoryTests = []test{
	{"Alloc", allocRegion},
	{"Register", registerRegion},
	{"BadArguments", badRegions},
	{"OverlappingRegions", overlappingRegions},
	{"CloseRevokesQueuedReceive", closeUnderReceive},
	{"PeekSeesWrite", peekSeesWrite},
	{"PeekRange", peekRange},
	{"PeekAfterEnd", peekAfterEnd},
}

func allocRegion(f *fixture) {
	pd := f.client.newPD()
	for _, size := range []int{1, 7, 4096, 70001, 7} {
		mr := must(pd.Alloc(size, verbs.LocalWrite))(f)
		f.holds(make([]byte, size), mr.Bytes(), "new memory")
		require.Zero(f, uintptr(unsafe.Pointer(&mr.Bytes()[0]))%8, "alignment")
		f.equal(mr.LKey(), mr.SGE().LKey)
		require.Len(f, mr.SGE().Buf, size)
		require.Same(f, &mr.Bytes()[0], &mr.SGE().Buf[0])
		copy(mr.Bytes(), pattern(size, 1)) // the next region must not show this
		f.close(mr)
	}
}

func registerRegion(f *fixture) {
	c, s := f.pair()
	buf, data := make([]byte, 100), pattern(37, 1)
	mr := must(s.pd.Register(buf[3:40], writable))(f)
	require.Same(f, &buf[3], &mr.Bytes()[0])
	require.Len(f, mr.Bytes(), len(data))
	c.do(verbs.SendWR{Op: verbs.OpWrite, SGL: whole(c.region(data, 0)), Remote: mr.Remote()})
	barrier(c, s)
	f.close(mr)
	f.holds(placed(100, 3, data), buf, "the caller's memory")
}

// placed returns size zero bytes with data at offset.
func placed(size, offset int, data []byte) []byte {
	b := make([]byte, size)
	copy(b[offset:], data)
	return b
}

func badRegions(f *fixture) {
	pd := f.client.newPD()
	for _, size := range []int{0, -1} {
		f.is(errOf(pd.Alloc(size, 0)), verbs.ErrInvalid, "size %d", size)
	}
	f.is(errOf(pd.Register(nil, 0)), verbs.ErrInvalid, "no memory")
	for _, access := range []verbs.Access{verbs.RemoteWrite, verbs.RemoteAtomic, 0x80} {
		f.is(errOf(pd.Alloc(8, access)), verbs.ErrInvalid, "%v", access)
		f.is(errOf(pd.Register(make([]byte, 8), access)), verbs.ErrInvalid, "%v", access)
	}
	f.close(pd)
}

func overlappingRegions(f *fixture) {
	c, s := f.pair()
	data := pattern(64, 1)
	outer := s.region(data, verbs.RemoteRead)
	inner := must(s.pd.Register(outer.Bytes()[16:32], verbs.RemoteRead))(f)
	require.NotEqual(f, outer.LKey(), inner.LKey())
	require.NotEqual(f, outer.Remote().RKey, inner.Remote().RKey)
	f.close(outer)
	f.holds(data[16:32], c.read(inner.Remote(), 16), "the inner region")
}

// read fetches n bytes, of which there must be some.
func (e *end) read(from verbs.Remote, n int) []byte {
	e.f.Helper()
	sink := e.alloc(n)
	e.f.equal(n, int(e.do(verbs.SendWR{Op: verbs.OpRead, SGL: whole(sink), Remote: from}).Length), "bytes read")
	return sink.Bytes()
}

func closeUnderReceive(f *fixture) {
	c, s := f.pair()
	mr := s.region(make([]byte, 64), verbs.LocalWrite)
	buf := mr.Bytes()
	s.recv(1, whole(mr))
	f.close(mr)
	c.post(verbs.SendWR{SGL: whole(c.region(pattern(64, 1), 0))})
	s.faulted(s.rcq, 1, verbs.StatusLocalProtection)
	s.failed()
	_ = c.ended()
	f.holds(make([]byte, 64), buf, "a closed region")
}

func peekSeesWrite(f *fixture) {
	c, s := f.pair()
	for _, size := range []int{1, 64, 100001} {
		data := pattern(size, 1)
		data[size-1] = 1
		target := s.alloc(size)
		c.post(verbs.SendWR{Op: verbs.OpWrite, SGL: whole(c.region(data, 0)), Remote: target.Remote()})
		f.ok(s.peekFor(target, size-1, 1, make([]byte, 1)))
		got := make([]byte, size)
		f.ok(s.qp.Peek(target, 0, got))
		f.holds(data, got, "a Write whose last byte has come")
		c.sent(0, verbs.OpWrite)
	}
}

// peekFor spins until the byte at offset has a value.
func (e *end) peekFor(mr verbs.MR, offset int, want byte, scratch []byte) error {
	return e.f.spin(func() (bool, error) {
		err := e.qp.Peek(mr, offset, scratch)
		return scratch[0] == want, err
	})
}

func peekRange(f *fixture) {
	c, _ := f.pair()
	data, got := pattern(16, 1), make([]byte, 4)
	mr := c.region(data, writable)
	f.ok(c.qp.Peek(mr, 12, got))
	f.holds(data[12:], got, "the last bytes")
	f.ok(c.qp.Peek(mr, 16, nil))
	for _, offset := range []int{-1, 13, 17} {
		f.is(c.qp.Peek(mr, offset, got), verbs.ErrInvalid, "offset %d", offset)
	}
	f.is(c.qp.Peek(nil, 0, got), verbs.ErrInvalid, "no region")
}

func peekAfterEnd(f *fixture) {
	c, s := f.pair()
	data, got := pattern(16, 1), make([]byte, 16)
	mr := s.region(data, writable)
	f.ok(c.ep.Disconnect())
	f.is(f.spin(func() (bool, error) { return false, s.qp.Peek(mr, 0, got[:1]) }), verbs.ErrDisconnected)
	f.is(s.qp.Peek(mr, 0, got), verbs.ErrDisconnected)
	f.holds(data, got, "what Peek copied")
}
