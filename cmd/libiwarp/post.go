//go:build libiwarp && linux

package main

/*
#include "calls.h"

// cgo cannot reach into unions.
typedef __typeof__(((struct ibv_send_wr *)0)->wr.rdma) wr_rdma;
typedef __typeof__(((struct ibv_send_wr *)0)->wr.atomic) wr_atomic;
typedef __typeof__(((struct ibv_send_wr *)0)->wr.ud) wr_ud;
typedef __typeof__(((struct ibv_send_wr *)0)->bind_mw) wr_bind;
*/
import "C"

import (
	"encoding/binary"
	"fmt"
	"math"
	"sync"
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// batchSize is how many requests or completions go to or from the emulator in
// one call.
const batchSize = 32

// A batch is the room in which a queue's requests are translated. It grows to
// fit, and then posting does not allocate.
type batch[W any] struct {
	mu   sync.Mutex
	wrs  []W
	sges []verbs.SGE
}

// nowhere stands for an address that Go cannot hold. It lies in no region, so
// the request fails when it runs, as it would on an adapter.
var nowhere = unsafe.Pointer(&array[byte](1)[0])

// list translates a scatter/gather list. The addresses of an inline one are real,
// whatever its keys.
func (b *batch[W]) list(first *C.struct_ibv_sge, n C.int, limit int, inline bool) ([]verbs.SGE, error) {
	if n < 0 || int(n) > limit || n > 0 && first == nil {
		return nil, check.Invalid("%d SGEs at %p, but the queue was created for %d", n, first, limit)
	}
	start := len(b.sges)
	for _, sge := range unsafe.Slice(first, n) {
		addr, length, key := uintptr(sge.addr), uintptr(sge.length), verbs.LKey(sge.lkey)
		if anyShifted.Load() && !inline {
			if r, ok := shifted.Load(key); ok {
				addr += r.(*region).shift
			}
		}
		p := *(*unsafe.Pointer)(unsafe.Pointer(&addr))
		if addr == 0 || addr+length < addr {
			if inline && length > 0 {
				return nil, check.Invalid("inline data at %#x", addr)
			}
			p = nowhere
		}
		b.sges = append(b.sges, verbs.SGE{Buf: unsafe.Slice((*byte)(p), min(length, math.MaxInt)), LKey: key})
	}
	return b.sges[start:], nil
}

// post translates and posts the chain at *head, and leaves there the first
// request that was not taken.
func post[W, S any](b *batch[W], head **S, next func(*S) *S, fill func(*W, *S) error, take func([]W) (int, error)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for *head != nil {
		var bad error
		b.wrs, b.sges = b.wrs[:0], b.sges[:0]
		for c := *head; c != nil && len(b.wrs) < batchSize; c = next(c) {
			b.wrs = append(b.wrs, *new(W))
			if bad = fill(&b.wrs[len(b.wrs)-1], c); bad != nil {
				b.wrs = b.wrs[:len(b.wrs)-1]
				break
			}
		}
		if len(b.wrs) > 0 {
			n, err := take(b.wrs)
			for range n {
				*head = next(*head)
			}
			if err != nil {
				return err
			}
		}
		if bad != nil {
			return bad
		}
	}
	return nil
}

// A receiver posts to a QP's receive queue or to an SRQ.
type receiver struct {
	batch[verbs.RecvWR]
	maxSGE int
	take   func([]verbs.RecvWR) (int, error)
}

func (r *receiver) fill(wr *verbs.RecvWR, c *C.struct_ibv_recv_wr) (err error) {
	wr.ID = uint64(c.wr_id)
	wr.SGL, err = r.list(c.sg_list, c.num_sge, r.maxSGE, false)
	return err
}

func (r *receiver) post(head **C.struct_ibv_recv_wr) error {
	return post(&r.batch, head, func(c *C.struct_ibv_recv_wr) *C.struct_ibv_recv_wr { return c.next }, r.fill, r.take)
}

//export goPostRecv
func goPostRecv(c *C.struct_ibv_qp, head **C.struct_ibv_recv_wr) C.int {
	qp, err := find[queuePair](c)
	switch {
	case err != nil:
	case c.srq != nil:
		err = check.Invalid("the QP takes its receives from an SRQ")
	case qp.reset.Load():
		err = check.Invalid("the QP is in the RESET state; ibv_modify_qp must take it to INIT")
	default:
		err = qp.recvs.post(head)
	}
	return result("ibv_post_recv", err)
}

//export goPostSRQRecv
func goPostSRQRecv(c *C.struct_ibv_srq, head **C.struct_ibv_recv_wr) C.int {
	srq, err := find[sharedQueue](c)
	if err == nil {
		err = srq.recvs.post(head)
	}
	return result("ibv_post_srq_recv", err)
}

//export goPostSend
func goPostSend(c *C.struct_ibv_qp, head **C.struct_ibv_send_wr) C.int {
	qp, err := find[queuePair](c)
	if err == nil {
		next := func(c *C.struct_ibv_send_wr) *C.struct_ibv_send_wr { return c.next }
		err = post(&qp.sends, head, next, qp.fillSend, qp.postSend)
	}
	return result("ibv_post_send", err)
}

func (qp *queuePair) postSend(wrs []verbs.SendWR) (int, error) {
	n, err := qp.qp.PostSend(wrs)
	unfinished.Add(int64(n))
	return n, err
}

// sendOps are the opcodes that can be posted. The bits of send_ops_flags have their numbers.
var sendOps = [...]verbs.Opcode{
	C.IBV_WR_RDMA_WRITE:           verbs.OpWrite,
	C.IBV_WR_RDMA_WRITE_WITH_IMM:  verbs.OpWriteImm,
	C.IBV_WR_SEND:                 verbs.OpSend,
	C.IBV_WR_SEND_WITH_IMM:        verbs.OpSendImm,
	C.IBV_WR_RDMA_READ:            verbs.OpRead,
	C.IBV_WR_ATOMIC_CMP_AND_SWP:   verbs.OpCmpSwap,
	C.IBV_WR_ATOMIC_FETCH_AND_ADD: verbs.OpFetchAdd,
	C.IBV_WR_LOCAL_INV:            verbs.OpLocalInvalidate,
	C.IBV_WR_BIND_MW:              verbs.OpBindMW,
	C.IBV_WR_SEND_WITH_INV:        verbs.OpSendInvalidate,
}

//export goAllowSendOps
func goAllowSendOps(c *C.struct_ibv_qp, flags C.uint64_t) C.int {
	return with("ibv_create_qp_ex", c, func(qp *queuePair) error {
		if flags>>len(sendOps) != 0 {
			return unsupported("TSO, a flush or an atomic Write")
		}
		kind := qp.qp.Config().Type
		for bit, op := range sendOps {
			if flags&(1<<bit) == 0 {
				continue
			}
			if !check.Op(op).Suits(kind) {
				return unsupported(fmt.Sprintf("%v on a %v QP", op, kind))
			}
			if err := check.Feature(&qp.context.device.attr, check.Op(op).Needs); err != nil {
				return err
			}
		}
		qp.sendOps = flags
		return nil
	})
}

// goPostBatch posts all of an array of requests, or none.
//
//export goPostBatch
func goPostBatch(c *C.struct_ibv_qp, first *C.struct_ibv_send_wr, count C.uint32_t) C.int {
	qp, err := find[queuePair](c)
	if err == nil && count > 0 {
		err = qp.postBatch(unsafe.Slice(first, count))
	}
	return result("ibv_wr_complete", err)
}

func (qp *queuePair) postBatch(wrs []C.struct_ibv_send_wr) error {
	b := &qp.sends
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wrs, b.sges = b.wrs[:0], b.sges[:0]
	for i := range wrs {
		if qp.sendOps&(1<<wrs[i].opcode) == 0 {
			return check.Invalid("the QP's send_ops_flags did not ask for %v", sendOps[wrs[i].opcode])
		}
		b.wrs = append(b.wrs, verbs.SendWR{})
		if err := qp.fillSend(&b.wrs[i], &wrs[i]); err != nil {
			return err
		}
	}
	n, err := emul.PostAll(qp.qp, b.wrs)
	unfinished.Add(int64(n))
	return err
}

// sendFlags translates the flags that any request can have.
func (qp *queuePair) sendFlags(c C.uint) (flags verbs.SendFlags) {
	if c&C.IBV_SEND_SIGNALED == 0 && qp.init.sq_sig_all == 0 {
		flags = verbs.Unsignaled
	}
	if c&C.IBV_SEND_FENCE != 0 {
		flags |= verbs.Fence
	}
	return flags
}

// fillSend translates one request. cgo calls the union of imm_data and
// invalidate_rkey anon0, and the one that holds bind_mw anon1.
func (qp *queuePair) fillSend(wr *verbs.SendWR, c *C.struct_ibv_send_wr) (err error) {
	wr.ID, wr.Flags = uint64(c.wr_id), qp.sendFlags(c.send_flags)
	if int(c.opcode) >= len(sendOps) {
		return unsupported(fmt.Sprintf("opcode %d", c.opcode))
	}
	wr.Op = sendOps[c.opcode]
	op := check.Op(wr.Op)
	if op.Imm {
		wr.Imm = uint64(binary.BigEndian.Uint32(c.anon0[:]))
	} else if op.Invalidate {
		wr.Invalidate = verbs.RKey(binary.NativeEndian.Uint32(c.anon0[:]))
	}
	switch wr.Op {
	case verbs.OpWrite, verbs.OpWriteImm, verbs.OpRead:
		rdma := (*C.wr_rdma)(unsafe.Pointer(&c.wr))
		wr.Remote = verbs.Remote{Addr: verbs.Addr(rdma.remote_addr), RKey: verbs.RKey(rdma.rkey)}
	case verbs.OpFetchAdd, verbs.OpCmpSwap:
		a := (*C.wr_atomic)(unsafe.Pointer(&c.wr))
		wr.Remote = verbs.Remote{Addr: verbs.Addr(a.remote_addr), RKey: verbs.RKey(a.rkey)}
		if wr.Op == verbs.OpFetchAdd {
			wr.Atomic.Add = uint64(a.compare_add)
		} else {
			wr.Atomic.Compare, wr.Atomic.Swap = uint64(a.compare_add), uint64(a.swap)
		}
	case verbs.OpLocalInvalidate:
		return nil
	case verbs.OpBindMW:
		b := (*C.wr_bind)(unsafe.Pointer(&c.anon1))
		wr.Bind, err = bind(C.IBV_MW_TYPE_2, b.mw, b.rkey, &b.bind_info)
		return err
	}
	if qp.init.qp_type == C.IBV_QPT_UD && op.UD {
		to := (*C.wr_ud)(unsafe.Pointer(&c.wr))
		if wr.Dest, err = destination(to.ah, to.remote_qpn, to.remote_qkey); err != nil {
			return err
		}
	}
	// Adapters ignore these two flags where they mean nothing.
	if c.send_flags&C.IBV_SEND_INLINE != 0 && op.Kind == check.Data {
		wr.Flags |= verbs.Inline
	}
	if c.send_flags&C.IBV_SEND_SOLICITED != 0 && op.UsesReceive {
		wr.Flags |= verbs.Solicited
	}
	wr.SGL, err = qp.sends.list(c.sg_list, c.num_sge, int(qp.init.cap.max_send_sge), wr.Flags&verbs.Inline != 0)
	return err
}
