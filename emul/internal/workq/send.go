package workq

import (
	"math"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// A Request is a posted send request. It is smaller than a verbs.SendWR, since
// queues of them are most of an idle QP.
type Request struct {
	ID     uint64
	Remote verbs.Remote
	Length uint32
	Op     verbs.Opcode
	Kind   check.Kind
	Flags  verbs.SendFlags
	// Status is what the request is to be flushed with.
	Status verbs.Status

	// These are the transport's.
	End      uint64 // where it ends in what is sent
	Number   uint32 // by which the peer knows it
	Awaiting bool   // a Read or atomic with no whole response yet

	sges     uint8
	slot     uint32
	operands [4]uint64 // by opcode
}

// A bind is the rest of a request of OpBindMW.
type bind struct {
	window *memory.Window
	memory.Binding
}

// Imm is the request's immediate data.
func (r *Request) Imm() uint64 { return r.operands[0] }

// Invalidate is the key that the request revokes.
func (r *Request) Invalidate() verbs.RKey { return verbs.RKey(r.operands[1]) }

// Atomic gives an atomic's operands, with the masks of RFC 7306 §5.1 for the plain
// forms too. data is what is added or swapped in.
func (r *Request) Atomic() (swap bool, data, mask, compare, compareMask uint64) {
	o := &r.operands
	return r.Op == verbs.OpCmpSwap || r.Op == verbs.OpMaskedCmpSwap, o[0], o[1], o[2], o[3]
}

func (r *Request) setAtomic(a *verbs.Atomic) {
	const all = math.MaxUint64
	switch r.Op {
	case verbs.OpFetchAdd:
		r.operands = [4]uint64{a.Add, 0, 0, all}
	case verbs.OpMaskedFetchAdd:
		r.operands = [4]uint64{a.Add, a.AddMask, 0, all}
	case verbs.OpCmpSwap:
		r.operands = [4]uint64{a.Swap, all, a.Compare, all}
	default:
		r.operands = [4]uint64{a.Swap, a.SwapMask, a.Compare, a.CompareMask}
	}
}

// A SendQueue numbers its requests from 0, and Retired <= Started <= Posted.
type SendQueue struct {
	Posted uint64
	// Started is the transport's: the requests that it has wholly framed, or run.
	Started uint64
	Retired uint64
	// Freed counts the slots that can be posted to again. A CQ adds to it as
	// completions are polled, without the QP's lock.
	Freed atomic.Uint64

	slots             []Request
	lists             []verbs.SGE // maxSGE for each slot
	inline            []byte
	binds             []bind // by slot, once the queue has had one
	depth             uint64
	maxSGE, maxInline int32
	credited          uint64 // requests whose slots a completion has taken charge of
	lastSignaled      uint64 // the number after that of the newest signaled request
}

// Init gives the queue its slots.
func (s *SendQueue) Init(cfg *verbs.QPConfig) {
	n := ringSize(cfg.SendDepth)
	s.slots, s.lists, s.inline = make([]Request, n), make([]verbs.SGE, n*cfg.MaxSendSGE), make([]byte, n*cfg.MaxInline)
	s.depth, s.maxSGE, s.maxInline = uint64(cfg.SendDepth), int32(cfg.MaxSendSGE), int32(cfg.MaxInline)
	for i := range s.slots {
		s.slots[i].slot = uint32(i)
	}
}

// SGL is a request's list, or its inline data.
func (s *SendQueue) SGL(r *Request) []verbs.SGE { return s.lists[int(r.slot)*int(s.maxSGE):][:r.sges] }

// SetBind gives the bind that has just been posted its window, and what it is to grant.
func (s *SendQueue) SetBind(w *memory.Window, b memory.Binding) {
	if s.binds == nil {
		s.binds = make([]bind, len(s.slots))
	}
	s.binds[s.index(s.Posted-1)] = bind{w, b}
}

func (s *SendQueue) index(seq uint64) int { return int(seq & uint64(len(s.slots)-1)) }

// At returns a request that has been posted and not retired.
func (s *SendQueue) At(seq uint64) *Request { return &s.slots[s.index(seq)] }

// Full reports whether every slot is in use.
func (s *SendQueue) Full() bool { return s.Posted-s.Freed.Load() >= s.depth }

// Room is how many slots are free.
func (s *SendQueue) Room() int { return int(s.depth - (s.Posted - s.Freed.Load())) }

// AllUnsignaled reports whether a queue's worth of requests in a row were unsignaled.
func (s *SendQueue) AllUnsignaled() bool { return s.Posted-s.lastSignaled >= s.depth }

// ForgetUnsignaled follows the emptying of the queue by a reset.
func (s *SendQueue) ForgetUnsignaled() { s.lastSignaled = s.Posted }

// Post copies a request that check.Send has passed into a queue that is not Full.
func (s *SendQueue) Post(wr *verbs.SendWR, length uint32) *Request {
	r := s.At(s.Posted)
	r.ID, r.Remote, r.Length, r.Op, r.Kind, r.Flags = wr.ID, wr.Remote, length, wr.Op, check.Op(wr.Op).Kind, wr.Flags
	r.Status, r.Awaiting = verbs.StatusFlushed, false
	if r.operands[0], r.operands[1] = wr.Imm, uint64(wr.Invalidate); r.Kind == check.Atomic {
		r.setAtomic(&wr.Atomic)
	}
	if wr.Flags&verbs.Inline == 0 {
		r.sges = uint8(len(wr.SGL))
		copyList(s.SGL(r), wr.SGL)
	} else {
		data := s.inline[int(r.slot)*int(s.maxInline):][:0]
		for i := range wr.SGL {
			data = append(data, wr.SGL[i].Buf...)
		}
		s.SetInline(r, data)
	}
	if s.Posted++; wr.Flags&verbs.Unsignaled == 0 {
		s.lastSignaled = s.Posted
	}
	return r
}

// SetInline has a request send data, which it keeps, in place of its list.
func (s *SendQueue) SetInline(r *Request, data []byte) {
	r.sges, r.Flags = 1, r.Flags|verbs.Inline
	s.SGL(r)[0] = verbs.SGE{Buf: data}
}

// Credit returns how many slots the completion of the last retired request frees:
// its own, and those of the unsignaled requests before it.
func (s *SendQueue) Credit() uint32 {
	n := s.Retired - s.credited
	s.credited = s.Retired
	return uint32(n)
}

// Awaited returns the oldest request that has no response yet. There must be one.
func (s *SendQueue) Awaited() *Request {
	for seq := s.Retired; ; seq++ {
		if r := s.At(seq); r.Awaiting {
			return r
		}
	}
}

// copyList loops, since for a short list that is cheaper than the built-in copy.
func copyList(dst, src []verbs.SGE) []verbs.SGE {
	dst = dst[:len(src)]
	for i := range src { //nolint:staticcheck // see above
		dst[i] = src[i]
	}
	return dst
}
