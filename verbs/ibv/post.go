//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// allocate returns a zeroed T in C memory, with extra bytes behind it. Like
// Go's allocator, cgo's does not return when memory has run out.
func allocate[T any](extra int) *T {
	size := C.size_t(unsafe.Sizeof(*new(T))) + C.size_t(extra)
	return (*T)(C.memset(C.malloc(size), 0, size))
}

func free[T any](p *T) { C.free(unsafe.Pointer(p)) }

func deviceAddress(b []byte) C.uint64_t { return C.uint64_t(uintptr(unsafe.Pointer(&b[0]))) }

// A scratch is the C memory behind a batch: its elements, then the data that
// it sends inline. C never sees Go memory that is not pinned.
type scratch struct {
	sges   []C.struct_ibv_sge
	inline []byte
	// pad gives an empty list one empty element. siw refuses a receive with
	// none, and reads a stale length in a Read with none.
	pad bool
}

func newBatch[T any](d *device, maxSGE, maxInline int) (*T, scratch) {
	sges, inline := C.BATCH*max(maxSGE, 1), C.BATCH*maxInline
	batch := allocate[T](sges*C.sizeof_struct_ibv_sge + inline + 1)
	behind := unsafe.Add(unsafe.Pointer(batch), unsafe.Sizeof(*batch))
	return batch, scratch{
		sges:   unsafe.Slice((*C.struct_ibv_sge)(behind), sges),
		inline: unsafe.Slice((*byte)(unsafe.Add(behind, sges*C.sizeof_struct_ibv_sge)), inline),
		pad:    d.isSiw(),
	}
}

// add consumes room for sgl, and returns how many elements it used. It leaves
// out empty ones, which some adapters take for 2 GiB.
func (s *scratch) add(sgl []verbs.SGE) C.int {
	n := 0
	for i := range sgl {
		if buf := sgl[i].Buf; len(buf) > 0 {
			s.sges[n] = C.struct_ibv_sge{
				addr: deviceAddress(buf), length: C.uint32_t(len(buf)), lkey: C.uint32_t(sgl[i].LKey),
			}
			n++
		}
	}
	if n == 0 && s.pad {
		s.sges[0] = C.struct_ibv_sge{}
		n = 1
	}
	s.sges = s.sges[n:]
	return C.int(n)
}

// addInline is add for a copy of the data, which is not empty.
func (s *scratch) addInline(sgl []verbs.SGE) C.int {
	n := 0
	for i := range sgl {
		n += copy(s.inline[n:], sgl[i].Buf)
	}
	s.sges[0] = C.struct_ibv_sge{addr: deviceAddress(s.inline), length: C.uint32_t(n)}
	s.sges, s.inline = s.sges[1:], s.inline[n:]
	return 1
}

var opcodes = [...]C.uint32_t{
	verbs.OpSend:            C.IBV_WR_SEND,
	verbs.OpSendImm:         C.IBV_WR_SEND_WITH_IMM,
	verbs.OpSendInvalidate:  C.IBV_WR_SEND_WITH_INV,
	verbs.OpWrite:           C.IBV_WR_RDMA_WRITE,
	verbs.OpWriteImm:        C.IBV_WR_RDMA_WRITE_WITH_IMM,
	verbs.OpRead:            C.IBV_WR_RDMA_READ,
	verbs.OpFetchAdd:        C.IBV_WR_ATOMIC_FETCH_AND_ADD,
	verbs.OpCmpSwap:         C.IBV_WR_ATOMIC_CMP_AND_SWP,
	verbs.OpLocalInvalidate: C.IBV_WR_LOCAL_INV,
	verbs.OpBindMW:          C.IBV_WR_BIND_MW,
}

func sendFlags(op verbs.Opcode, flags verbs.SendFlags) (c C.uint32_t) {
	if flags&verbs.Unsignaled == 0 {
		c |= C.IBV_SEND_SIGNALED
	}
	// libibverbs allows this flag only on a request that consumes a receive.
	if flags&verbs.Solicited != 0 && check.Op(op).UsesReceive {
		c |= C.IBV_SEND_SOLICITED
	}
	if flags&verbs.Fence != 0 {
		c |= C.IBV_SEND_FENCE
	}
	return c
}

// Programs fill a queue as a matter of course, so these are made only once.
var (
	errSendFull = fmt.Errorf("post send: %w: poll for completions, and signal some requests", verbs.ErrQueueFull)
	errRecvFull = fmt.Errorf("post receive: %w", verbs.ErrQueueFull)
)

func postError(op string, full, err error) error {
	if errors.Is(err, syscall.ENOMEM) {
		return full
	}
	return fmt.Errorf("%s: %w", op, err)
}

func (q *qp) PostSend(wrs []verbs.SendWR) (n int, err error) {
	sq := &q.send
	sq.mu.Lock()
	switch sq.state {
	case unconnected:
		err = check.Invalid("the QP is not connected")
	case destroyed:
		err = verbs.ErrClosed
	}
	for n < len(wrs) && err == nil {
		var taken int
		if wrs[n].Op == verbs.OpBindMW {
			taken, err = q.postBind(wrs[n : n+1])
		} else if q.cfg.Type == verbs.UD {
			q.pd.handles.RLock() // the device reads them during the post
			taken, err = q.postSends(wrs[n:min(n+C.BATCH, len(wrs))], 0)
			q.pd.handles.RUnlock()
		} else {
			taken, err = q.postSends(wrs[n:min(n+C.BATCH, len(wrs))], 0)
		}
		n += taken
	}
	state, e := sq.state, q.epoch.Load()
	sq.mu.Unlock()
	if state >= broken {
		e.postedLate(&sq.workQueue)
	}
	if err != nil {
		return n, postError("post send", errSendFull, err)
	}
	return n, nil
}

// postSends posts one batch. It stops before a bind, unless that comes first
// and has been prepared with the window's new key.
func (q *qp) postSends(wrs []verbs.SendWR, windowKey verbs.RKey) (n int, err error) {
	sq := &q.send
	first, room := sq.posted.Load(), sq.scratch
	for ; n < len(wrs) && (n == 0 || wrs[n].Op != verbs.OpBindMW); n++ {
		wr, seq := &wrs[n], first+uint64(n)
		var length uint32
		if length, err = check.Send(&q.dev.attr, &q.cfg, wr); err != nil {
			break
		}
		r := &sq.batch.requests[n]
		*r = C.struct_send_request{
			id: C.uint64_t(seq), opcode: opcodes[wr.Op], flags: sendFlags(wr.Op, wr.Flags),
			remote_addr: C.uint64_t(wr.Remote.Addr), rkey: C.uint32_t(wr.Remote.RKey),
		}
		if wr.Op != verbs.OpSend && wr.Op != verbs.OpWrite {
			if err = q.operands(r, wr, windowKey); err != nil {
				break
			}
		}
		if wr.Dest.AH != nil {
			if err = q.destination(r, &wr.Dest); err != nil {
				break
			}
		}
		if sq.full(seq) {
			err = verbs.ErrQueueFull
			break
		}
		if wr.Flags&verbs.Inline != 0 && length > 0 {
			r.flags |= C.IBV_SEND_INLINE
			r.num_sge = room.addInline(wr.SGL)
		} else if check.Op(wr.Op).Kind != check.Local {
			r.num_sge = room.add(wr.SGL)
		}
		*sq.slot(seq) = slot{id: wr.ID, op: wr.Op, signaled: wr.Flags&verbs.Unsignaled == 0}
	}
	// The completion can be polled before the verb returns.
	sq.posted.Store(first + uint64(n))
	if n == 0 || sq.state != running {
		return n, err
	}
	if sq.fence != nil && sq.fence.intercept(first, n) {
		return n, err
	}
	if refusal := q.giveSends(n); refusal != nil {
		sq.posted.Store(sq.given)
		return int(sq.given - first), refusal
	}
	return n, err
}

// giveSends hands the first n requests of the batch to the device.
func (q *qp) giveSends(n int) error {
	sq := &q.send
	res := C.post_send(address(sq.batch), C.int(n))
	sq.given += uint64(res.taken)
	if sq.fence != nil {
		sq.fence.gave(int(res.taken))
	}
	switch {
	case res.err == 0:
		return nil
	case int(res.taken) == n:
		// siw runs the requests within the call, and so reports here that the
		// connection has failed.
		sq.state = broken
		return nil
	}
	return q.refused(&sq.workQueue, "ibv_post_send", res.err, sq.slot(sq.given).op)
}

// refused explains why the device did not take a request. If the connection is
// ending there is no error: wq keeps that request and all later ones, to flush them.
func (q *qp) refused(wq *workQueue, call string, rc C.int, op verbs.Opcode) error {
	// cxgb4 refuses a little before the QP's state shows why, and of the requests
	// that pass our checks it finds only a Write with immediate invalid.
	cxgb4 := q.dev.isChelsio() && rc == C.EINVAL
	switch {
	case rc == C.ENOMEM:
	case cxgb4 && op != verbs.OpWriteImm, q.leftService():
		wq.state = closing
		q.p.tasks.Go(q.epoch.Load().awaitEnd)
		return nil
	case cxgb4:
		return fmt.Errorf("%w: the firmware of device %s lacks Write with immediate", errors.ErrUnsupported, q.dev.attr.Name)
	}
	return code(call, rc, nil)
}

func (q *qp) operands(r *C.struct_send_request, wr *verbs.SendWR, windowKey verbs.RKey) error {
	switch wr.Op {
	case verbs.OpWriteImm, verbs.OpSendImm:
		r.imm = C.uint32_t(wr.Imm)
	case verbs.OpBindMW:
		r.rkey = C.uint32_t(windowKey)
	case verbs.OpLocalInvalidate:
		r.rkey = C.uint32_t(wr.Invalidate)
		return check.Feature(&q.dev.attr, verbs.FeatureMW) // libibverbs can invalidate nothing else
	case verbs.OpSendInvalidate:
		r.rkey = C.uint32_t(wr.Invalidate)
	default:
		r.compare_add, r.swap = C.uint64_t(wr.Atomic.Compare), C.uint64_t(wr.Atomic.Swap)
		if wr.Op == verbs.OpFetchAdd {
			r.compare_add, r.swap = C.uint64_t(wr.Atomic.Add), 0
		}
		if q.send.noReads {
			return check.Invalid("a %v needs an ORD above 0, and the connection has none", wr.Op)
		}
		if q.send.fence != nil {
			r.flags |= C.IBV_SEND_SIGNALED // the fence must learn of the answer
		}
	}
	return nil
}

// postBind posts a bind alone, as the device reads the window's key during the post.
func (q *qp) postBind(wrs []verbs.SendWR) (int, error) {
	if _, err := check.Send(&q.dev.attr, &q.cfg, &wrs[0]); err != nil {
		return 0, err
	}
	bind := &wrs[0].Bind
	w, err := own[*mw](q.dev, "Bind.MW", bind.MW)
	if err != nil {
		return 0, err
	}
	m, err := own[*mr](q.dev, "Bind.MR", bind.MR)
	if err != nil {
		return 0, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	m.mu.RLock()
	defer m.mu.RUnlock()
	if w.c == nil || m.c == nil {
		return 0, fmt.Errorf("the window or its region is %w", verbs.ErrClosed)
	}
	// The low byte of a key is the program's to choose.
	remote := verbs.Remote{Addr: m.remote.Add(bind.Offset).Addr, RKey: verbs.RKey(w.c.rkey&^0xff | (w.c.rkey+1)&0xff)}
	batch := q.send.batch
	batch.mw = w.c
	batch.bind.mr, batch.bind.mw_access_flags = m.c, accessFlags(bind.Access)
	batch.bind.addr, batch.bind.length = C.uint64_t(remote.Addr), C.uint64_t(bind.Length)
	running := q.send.state == running
	n, err := q.postSends(wrs, remote.RKey)
	if n == 1 {
		w.remote = remote
		if running {
			w.c.rkey, w.qp = C.uint32_t(remote.RKey), q
		}
	}
	return n, err
}

func (q *qp) PostRecv(wrs []verbs.RecvWR) (n int, err error) {
	rq := &q.recv
	rq.mu.Lock()
	switch {
	case rq.state == destroyed:
		err = verbs.ErrClosed
	case q.srq != nil:
		err = check.Invalid("the QP takes its receives from an SRQ")
	}
	for n < len(wrs) && err == nil {
		var taken int
		taken, err = q.postRecvs(wrs[n:min(n+C.BATCH, len(wrs))])
		n += taken
	}
	state, e := rq.state, q.epoch.Load()
	rq.mu.Unlock()
	if state >= broken {
		e.postedLate(&rq.workQueue)
	}
	if err != nil {
		return n, postError("post receive", errRecvFull, err)
	}
	return n, nil
}

func (q *qp) postRecvs(wrs []verbs.RecvWR) (n int, err error) {
	rq := &q.recv
	first, room := rq.posted.Load(), rq.scratch
	for ; n < len(wrs); n++ {
		wr, seq := &wrs[n], first+uint64(n)
		if _, err = check.List(&q.dev.attr, wr.SGL, q.cfg.MaxRecvSGE); err != nil {
			break
		}
		if rq.full(seq) {
			err = verbs.ErrQueueFull
			break
		}
		rq.batch.requests[n] = C.struct_recv_request{id: C.uint64_t(seq | idRecv), num_sge: room.add(wr.SGL)}
		*rq.slot(seq) = slot{id: wr.ID, op: verbs.OpRecv, signaled: true}
	}
	rq.posted.Store(first + uint64(n))
	if n == 0 || rq.state != running {
		return n, err
	}
	res := C.post_recv(address(rq.batch), C.int(n))
	rq.given += uint64(res.taken)
	if res.err != 0 {
		if refusal := q.refused(&rq.workQueue, "ibv_post_recv", res.err, verbs.OpRecv); refusal != nil {
			rq.posted.Store(rq.given)
			return int(res.taken), refusal
		}
	}
	return n, err
}
