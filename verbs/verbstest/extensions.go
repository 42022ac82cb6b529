package verbstest

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/goiwarp/iwarp/verbs"
)

// These are the operations of RFC 7306.

var immediateTests = []test{
	{"32Bits", func(f *fixture) { immediate(f, 0, 0x81020304) }},
	{"64Bits", func(f *fixture) { immediate(f, verbs.FeatureImm64, 0x8102030405060708) }},
	{"Solicited", immediateSolicited},
	{"NoReceive", immediateNoReceive},
}

func immediate(f *fixture, also verbs.Features, imm uint64) {
	f.need(verbs.FeatureWriteImm | also)
	c, s := f.pair()
	for _, size := range []int{0, 5, 70000} {
		data := pattern(size+1, 1)
		target, unused := s.alloc(size+1), s.guarded(s.pd, verbs.LocalWrite)
		s.recv(1, whole(unused))
		c.do(verbs.SendWR{Op: verbs.OpWriteImm, SGL: part(c.region(data, 0), 0, size), Remote: target.Remote(), Imm: imm})
		wc := s.expect(s.rcq, 1, verbs.StatusOK)
		f.equal(verbs.OpRecvImm, wc.Op)
		f.equal(imm, wc.Imm)
		f.equal(true, wc.HasImm, "HasImm")
		f.equal(size, int(wc.Length), "bytes written")
		f.holds(placed(size+1, 0, data[:size]), target.Bytes(), "the Write")
		f.intact(unused)
		barrier(c, s) // Sends and immediates share one sequence
	}
}

func immediateSolicited(f *fixture) {
	f.need(verbs.FeatureWriteImm)
	solicits(f, verbs.OpWriteImm)
}

func solicits(f *fixture, op verbs.Opcode) {
	c, s, channel := f.notified(nil)
	wr := verbs.SendWR{Op: op, Remote: s.alloc(1).Remote()}
	s.recv(1, nil)
	s.recv(2, nil)
	f.ok(s.rcq.Arm(verbs.NotifySolicited))
	c.do(wr)
	s.expect(s.rcq, 1, verbs.StatusOK)
	silent(f, channel.Next, "the message was not solicited")
	wr.Flags = verbs.Solicited
	c.do(wr)
	f.fired(channel, s.rcq)
}

func immediateNoReceive(f *fixture) {
	f.need(verbs.FeatureWriteImm)
	c, s := f.pair()
	wr := verbs.SendWR{Op: verbs.OpWriteImm, SGL: whole(c.alloc(8)), Remote: s.alloc(8).Remote()}
	c.post(wr)
	c.refused(wr, verbs.StatusRNRRetryExceeded)
	terminated(c, s, "1/2/2")
}

var atomicTests = []test{
	{"FetchAdd", func(f *fixture) {
		atomics(f, verbs.FeatureAtomics, verbs.OpFetchAdd, []atomicCase{
			{0x0102030405060708, verbs.Atomic{Add: 0x10}, 0x0102030405060718},
			{math.MaxUint32, verbs.Atomic{Add: 1}, 1 << 32},
			{1, verbs.Atomic{Add: math.MaxUint64}, 0},
			{0xff, verbs.Atomic{Add: 1, AddMask: 0x80}, 0x100}, // the plain form has no mask
		})
	}},
	{"CmpSwap", func(f *fixture) {
		atomics(f, verbs.FeatureAtomics, verbs.OpCmpSwap, []atomicCase{
			{0x0102, verbs.Atomic{Compare: 0x0102, Swap: 0x0a0b0c0d0e0f1011}, 0x0a0b0c0d0e0f1011},
			{0x0102, verbs.Atomic{Compare: 1<<63 | 0x0102, Swap: 9}, 0x0102},
		})
	}},
	{"MaskedFetchAdd", func(f *fixture) {
		atomics(f, verbs.FeatureMaskedAtomics, verbs.OpMaskedFetchAdd, []atomicCase{
			{0x00000001_ffffffff, verbs.Atomic{Add: 0x00000002_00000001, AddMask: 1 << 31}, 0x00000003_00000000},
			{0x7f_ff_80, verbs.Atomic{Add: 0x01_02_80, AddMask: 0x80_80_80}, 0x80_01_00},
			{math.MaxUint32, verbs.Atomic{Add: 1}, 1 << 32},
		})
	}},
	{"MaskedCmpSwap", func(f *fixture) {
		atomics(f, verbs.FeatureMaskedAtomics, verbs.OpMaskedCmpSwap, []atomicCase{
			{0x1234, verbs.Atomic{Compare: 0xff34, CompareMask: 0x00ff, Swap: 0xabcd, SwapMask: 0xf000}, 0xa234},
			{0x1234, verbs.Atomic{Compare: 0x1235, CompareMask: 0x00ff, Swap: 0xabcd, SwapMask: 0xffff}, 0x1234},
			{0x1234, verbs.Atomic{Swap: 0xabcd, SwapMask: math.MaxUint64}, 0xabcd},
		})
	}},
	{"AcrossConnections", atomicsAcrossConnections},
	{"BadOperand", atomicOperand},
	{"Misaligned", func(f *fixture) {
		refusedAtomic(f, verbs.RemoteAtomic, 4, verbs.StatusRemoteInvalidRequest, "0/2/7")
	}},
	{"NoRight", func(f *fixture) { refusedAtomic(f, readWrite, 0, verbs.StatusRemoteAccess, "0/1/2") }},
	{"PastTheEnd", func(f *fixture) { refusedAtomic(f, verbs.RemoteAtomic, span, verbs.StatusRemoteAccess, "0/1/1") }},
}

type atomicCase struct {
	before   uint64
	operands verbs.Atomic
	after    uint64
}

func word(v uint64) []byte { return binary.NativeEndian.AppendUint64(nil, v) }

func atomics(f *fixture, feature verbs.Features, op verbs.Opcode, cases []atomicCase) {
	f.need(feature)
	c, s := f.pair()
	for _, tc := range cases {
		old, target := c.alloc(8), s.region(placed(24, 8, word(tc.before)), verbs.LocalWrite|verbs.RemoteAtomic)
		c.do(verbs.SendWR{ID: 1, Op: op, SGL: whole(old), Remote: target.Remote().Add(8), Atomic: tc.operands})
		barrier(c, s)
		f.holds(word(tc.before), old.Bytes(), "the old value")
		f.holds(placed(24, 8, word(tc.after)), target.Bytes(), "the target")
	}
}

// Each FetchAdd must see a value that no other saw (RFC 7306 §5.3).
func atomicsAcrossConnections(f *fixture) {
	const clients, each = 3, 40
	f.need(verbs.FeatureAtomics)
	pd := f.server.newPD()
	counter := must(pd.Alloc(8, verbs.LocalWrite|verbs.RemoteAtomic))(f).Remote()
	olds := map[*end]verbs.MR{}
	for range clients {
		c, _ := f.connect(terms{}, terms{pd: pd})
		olds[c] = c.alloc(8 * each)
	}
	for i := range each {
		for c, old := range olds {
			c.post(verbs.SendWR{ID: uint64(i), Op: verbs.OpFetchAdd, SGL: part(old, 8*i, 8), Remote: counter, Atomic: verbs.Atomic{Add: 1}})
		}
	}
	var seen []uint64
	for c, old := range olds {
		for i := range each {
			c.sent(uint64(i), verbs.OpFetchAdd)
			seen = append(seen, binary.NativeEndian.Uint64(old.Bytes()[8*i:]))
		}
	}
	slices.Sort(seen)
	for want, got := range seen {
		f.equal(uint64(want), got, "the old values, sorted")
	}
}

func atomicOperand(f *fixture) {
	f.need(verbs.FeatureAtomics)
	c, s := f.pair()
	for _, sgl := range [][]verbs.SGE{nil, whole(c.alloc(4)), whole(c.alloc(16))} {
		f.is(c.tryPost(verbs.SendWR{Op: verbs.OpFetchAdd, SGL: sgl}), verbs.ErrInvalid)
	}
	barrier(c, s)
}

func refusedAtomic(f *fixture, access verbs.Access, offset int, status verbs.Status, code string) {
	f.need(verbs.FeatureAtomics)
	if offset%8 != 0 {
		f.client.skipIf(refusesMisaligned)
	}
	c, s := f.pair()
	g := s.guarded(s.pd, verbs.LocalWrite|access)
	wr := verbs.SendWR{Op: verbs.OpFetchAdd, SGL: whole(c.alloc(8)), Remote: g.Remote().Add(offset), Atomic: verbs.Atomic{Add: 1}}
	provoke(c, s, wr, status, code)
	f.intact(g)
}
