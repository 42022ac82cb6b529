package workq_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/verbs"
)

func newSendQueue(depth int) *workq.SendQueue {
	s := new(workq.SendQueue)
	s.Init(&verbs.QPConfig{SendDepth: depth, MaxSendSGE: 2, MaxInline: 4})
	return s
}

// A depth of 3 has 4 slots, so the ring wraps at another place each time.
func TestSendSlotsAreFreedByPolledCompletions(t *testing.T) {
	const depth = 3
	s := newSendQueue(depth)
	for range 5 {
		for _, flags := range [depth]verbs.SendFlags{verbs.Unsignaled, verbs.Unsignaled, 0} {
			require.False(t, s.Full())
			s.Post(&verbs.SendWR{ID: 100 + s.Posted, Flags: flags}, 0)
			assert.False(t, s.AllUnsignaled())
		}
		for ; s.Retired < s.Posted; s.Retired++ {
			assert.Equal(t, 100+s.Retired, s.At(s.Retired).ID)
		}
		slots := s.Credit()
		assert.EqualValues(t, depth, slots, "the unsignaled requests count too")
		assert.True(t, s.Full(), "the completion has not been polled")
		s.Freed.Add(uint64(slots))
	}
	for range depth {
		s.Post(&verbs.SendWR{Flags: verbs.Unsignaled}, 0)
	}
	assert.True(t, s.AllUnsignaled())
}

func TestPostCopiesListsAndInlineData(t *testing.T) {
	s := newSendQueue(4)
	a, b := []byte("ab"), []byte("cd")
	wr := verbs.SendWR{SGL: []verbs.SGE{{Buf: a, LKey: 1}, {Buf: b, LKey: 2}}}
	plain := s.Post(&wr, 4)
	wr.Flags = verbs.Inline
	first := s.Post(&wr, 4)
	a[0], wr.SGL[1].LKey = 'X', 3
	second := s.Post(&wr, 4)

	assert.Equal(t, []verbs.SGE{{Buf: a, LKey: 1}, {Buf: b, LKey: 2}}, s.SGL(plain))
	assert.Equal(t, []verbs.SGE{{Buf: []byte("abcd")}}, s.SGL(first))
	assert.Equal(t, []verbs.SGE{{Buf: []byte("Xbcd")}}, s.SGL(second))
}

// RFC 7306 §5.1 gives the plain forms as masked ones.
func TestAtomicOperands(t *testing.T) {
	const all = math.MaxUint64
	operands := verbs.Atomic{Add: 1, AddMask: 2, Swap: 3, SwapMask: 4, Compare: 5, CompareMask: 6}
	for op, want := range map[verbs.Opcode][4]uint64{
		verbs.OpFetchAdd:       {1, 0, 0, all},
		verbs.OpMaskedFetchAdd: {1, 2, 0, all},
		verbs.OpCmpSwap:        {3, all, 5, all},
		verbs.OpMaskedCmpSwap:  {3, 4, 5, 6},
	} {
		swap, data, mask, compare, compareMask := newSendQueue(1).Post(&verbs.SendWR{Op: op, Atomic: operands}, 8).Atomic()
		assert.Equal(t, want, [4]uint64{data, mask, compare, compareMask}, "%v", op)
		assert.Equal(t, data == operands.Swap, swap, "%v", op)
	}
}

func newPair(shared *workq.SharedQueue) *workq.Pair {
	return &workq.Pair{Shared: shared, Current: workq.Receive{SGL: make([]verbs.SGE, 2)}}
}

func TestReceivesAreTakenInOrder(t *testing.T) {
	p := newPair(nil)
	p.Recv.Init(3, 2)
	list := func(id uint64) []verbs.SGE { return []verbs.SGE{{LKey: verbs.LKey(id)}, {LKey: 99}}[:id%3] }
	for id := range uint64(10) {
		for !p.Recv.Full() {
			p.Recv.Post(&verbs.RecvWR{ID: p.Recv.Posted, SGL: list(p.Recv.Posted)}, uint32(10*p.Recv.Posted))
		}
		require.Equal(t, 3, p.Recv.Len())
		for range 2 { // a message's later segments find the same one
			require.True(t, p.TakeReceive())
			assert.Equal(t, workq.Receive{ID: id, Seq: id, Size: uint32(10 * id), Status: verbs.StatusFlushed, SGL: list(id)}, p.Current)
		}
		assert.True(t, p.Recv.Full(), "its completion has not been polled")
		p.HasCurrent = false
		p.Recv.Freed.Add(1)
	}
}

func TestSharedQueueTellsOfItsLimitOnce(t *testing.T) {
	var left []int
	shared := &workq.SharedQueue{Limit: 3}
	shared.BelowLimit = func() { left = append(left, shared.Len()) }
	shared.Init(4, 2)
	for id := range uint64(4) {
		shared.Post(&verbs.RecvWR{ID: id}, 0)
	}
	for id := range uint64(4) {
		p := newPair(shared)
		require.True(t, p.TakeReceive())
		assert.Equal(t, id, p.Current.ID)
	}
	assert.False(t, newPair(shared).TakeReceive())
	assert.Equal(t, []int{2}, left)
}
