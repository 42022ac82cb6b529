package workq

import (
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/verbs"
)

// A Receive is a posted receive request.
type Receive struct {
	ID   uint64
	Seq  uint64
	Size uint32
	// Status is what the receive is to be flushed with.
	Status verbs.Status
	SGL    []verbs.SGE
}

// A RecvQueue is the receive queue of a QP or an SRQ.
type RecvQueue struct {
	Depth, MaxSGE int
	Posted        uint64
	// Freed is as for a SendQueue.
	Freed atomic.Uint64

	taken uint64
	slots []recvSlot
	lists []verbs.SGE // MaxSGE for each slot
}

type recvSlot struct {
	id         uint64
	size, sges uint32
}

// Init gives the queue its slots.
func (r *RecvQueue) Init(depth, sges int) {
	r.slots, r.Depth, r.MaxSGE = make([]recvSlot, ringSize(depth)), depth, sges
	r.lists = make([]verbs.SGE, len(r.slots)*sges)
}

// Resize moves the receives to slots for another depth, which must hold those in use.
func (r *RecvQueue) Resize(depth int) {
	slots, lists := r.slots, r.lists
	r.Init(depth, r.MaxSGE)
	for seq := r.taken; seq < r.Posted; seq++ {
		from, to := int(seq&uint64(len(slots)-1)), r.index(seq)
		r.slots[to] = slots[from]
		copy(r.lists[to*r.MaxSGE:][:r.MaxSGE], lists[from*r.MaxSGE:])
	}
}

func (r *RecvQueue) index(seq uint64) int { return int(seq & uint64(len(r.slots)-1)) }

// Full reports whether every slot is in use.
func (r *RecvQueue) Full() bool { return r.Posted-r.Freed.Load() >= uint64(r.Depth) }

// Len is how many receives wait for a message.
func (r *RecvQueue) Len() int { return int(r.Posted - r.taken) }

// Post copies a receive that check.List has passed into a queue that is not Full.
func (r *RecvQueue) Post(wr *verbs.RecvWR, size uint32) {
	i := r.index(r.Posted)
	r.slots[i] = recvSlot{wr.ID, size, uint32(len(wr.SGL))}
	copyList(r.lists[i*r.MaxSGE:], wr.SGL)
	r.Posted++
}

// Take moves the oldest receive to dst, whose list has room for MaxSGE.
func (r *RecvQueue) Take(dst *Receive) bool {
	if r.taken == r.Posted {
		return false
	}
	i := r.index(r.taken)
	s := &r.slots[i]
	dst.ID, dst.Seq, dst.Size, dst.Status = s.id, r.taken, s.size, verbs.StatusFlushed
	dst.SGL = copyList(dst.SGL, r.lists[i*r.MaxSGE:][:s.sges])
	r.taken++
	return true
}

// A SharedQueue is an SRQ.
type SharedQueue struct {
	Domain *memory.Domain
	// BelowLimit is called once when a message leaves fewer than Limit receives.
	BelowLimit func()

	sync.Mutex
	RecvQueue
	Limit int
}

func (s *SharedQueue) take(dst *Receive) bool {
	s.Lock()
	defer s.Unlock()
	ok := s.Take(dst)
	if ok && s.Len() < s.Limit {
		s.Limit = 0
		s.BelowLimit()
	}
	return ok
}
