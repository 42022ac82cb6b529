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
	SGL    []verbs.SGE
	Remote verbs.Remote // for a bind, what it grants
	Length uint32
	Op     verbs.Opcode
	Kind   check.Kind
	Flags  verbs.SendFlags
	// Status is what the request is to be flushed with.
	Status verbs.Status

	// These are the transport's.
	Awaiting bool   // a Read or atomic with no whole response yet
	Number   uint32 // by which the peer knows it
	End      uint64 // where it ends in what is sent

	operands [4]uint64 // by opcode
	window   *memory.Window
	region   *memory.Region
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

// SetBind gives a bind that has just been posted its window, and what it is to grant.
func (r *Request) SetBind(w *memory.Window, b memory.Binding) {
	r.window, r.region, r.Remote = w, b.Region, b.At
	r.operands = [4]uint64{uint64(b.Offset), uint64(b.Length), uint64(b.Access)}
}

func (r *Request) binding() memory.Binding {
	o := &r.operands
	return memory.Binding{Region: r.region, Offset: int(o[0]), Length: int(o[1]), Access: verbs.Access(o[2]), At: r.Remote}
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

	slots        []Request
	inline       []byte
	depth        uint64
	maxInline    int
	credited     uint64 // requests whose slots a completion has taken charge of
	lastSignaled uint64 // the number after that of the newest signaled request
}

// Init gives the queue its slots.
func (s *SendQueue) Init(cfg *verbs.QPConfig) {
	s.slots, s.depth, s.maxInline = make([]Request, ringSize(cfg.SendDepth)), uint64(cfg.SendDepth), cfg.MaxInline
	s.inline = make([]byte, len(s.slots)*cfg.MaxInline)
	lists := make([]verbs.SGE, len(s.slots)*cfg.MaxSendSGE)
	for i := range s.slots {
		s.slots[i].SGL = lists[i*cfg.MaxSendSGE:][:0:cfg.MaxSendSGE]
	}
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
		r.SGL = copyList(r.SGL, wr.SGL)
	} else {
		data := s.inline[s.index(s.Posted)*s.maxInline:][:0]
		for i := range wr.SGL {
			data = append(data, wr.SGL[i].Buf...)
		}
		r.SGL = append(r.SGL[:0], verbs.SGE{Buf: data})
	}
	if s.Posted++; wr.Flags&verbs.Unsignaled == 0 {
		s.lastSignaled = s.Posted
	}
	return r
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
