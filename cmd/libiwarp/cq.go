//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"cmp"
	"encoding/binary"
	"sync"
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// A compChannel is an ibv_comp_channel.
type compChannel struct {
	c       *C.struct_ibv_comp_channel
	channel verbs.CompChannel
	context *deviceContext
	events  *queue[*C.struct_ibv_cq]
}

// A completionQueue is an ibv_cq.
type completionQueue struct {
	subject
	c       *C.struct_ibv_cq
	cq      verbs.CQ
	context *deviceContext
	events  *queue[*C.struct_ibv_cq] // its channel's, or nil

	mu    sync.Mutex
	batch [batchSize]verbs.Completion
}

func (ctx *deviceContext) createChannel() (*compChannel, error) {
	channel, err := ctx.device.dev.CreateCompChannel()
	if err != nil {
		return nil, err
	}
	ch := &compChannel{channel: channel, context: ctx}
	if ch.events, err = newQueue[*C.struct_ibv_cq](); err != nil {
		_ = channel.Close() // it is unused
		return nil, err
	}
	ch.c = publish[C.struct_ibv_comp_channel](ch)
	ch.c.context, ch.c.fd = ctx.c, C.int(ch.events.fd)
	return ch, nil
}

func (ch *compChannel) destroy() error {
	if err := ch.channel.Close(); err != nil {
		return err
	}
	defer retract(ch.c)
	return ch.events.close(&ch.c.fd)
}

//export goCreateCompChannel
func goCreateCompChannel(c *C.struct_ibv_context, out **C.struct_ibv_comp_channel) C.int {
	return with("ibv_create_comp_channel", c, func(ctx *deviceContext) error {
		ch, err := ctx.createChannel()
		if err == nil {
			*out = ch.c
		}
		return err
	})
}

//export goDestroyCompChannel
func goDestroyCompChannel(c *C.struct_ibv_comp_channel) C.int {
	return with("ibv_destroy_comp_channel", c, (*compChannel).destroy)
}

// notified is the emulator's Notified hook.
func notified(fired verbs.CQ) bool {
	if cq := lookup[completionQueue](fired); cq != nil {
		cq.events.push(&cq.subject, cq.c)
	}
	return true
}

//export goTakeCQEvent
func goTakeCQEvent(c *C.struct_ibv_comp_channel, out **C.struct_ibv_cq) C.int {
	ch, err := find[compChannel](c)
	if err == nil {
		*out, err = ch.events.take()
	}
	return result("ibv_get_cq_event", err)
}

func (ctx *deviceContext) createCQ(depth int, userContext unsafe.Pointer, ch *compChannel) (*completionQueue, error) {
	cq, cfg := &completionQueue{context: ctx}, verbs.CQConfig{Depth: depth}
	if ch != nil {
		if err := ctx.owns("channel", ch.context); err != nil {
			return nil, err
		}
		cfg.Channel, cq.events = ch.channel, ch.events
	}
	var err error
	if cq.cq, err = ctx.device.dev.CreateCQ(cfg); err != nil {
		return nil, err
	}
	cq.c = (*C.struct_ibv_cq)(unsafe.Pointer(publish[C.struct_iwarp_cq](cq)))
	cq.c.context, cq.c.cq_context, cq.c.cqe = ctx.c, userContext, C.int(cq.cq.Depth())
	if ch != nil {
		cq.c.channel = ch.c
	}
	objects.Store(cq.cq, cq)
	return cq, nil
}

func (cq *completionQueue) free() error {
	err := cq.destroy("ibv_destroy_cq", cq.cq.Close, cq.events, cq.context.events)
	if err == nil {
		objects.Delete(cq.cq)
	}
	return release(cq.c, err)
}

//export goCreateCQ
func goCreateCQ(c *C.struct_ibv_context, depth C.int, userContext unsafe.Pointer, channel *C.struct_ibv_comp_channel,
	vector C.int, out **C.struct_ibv_cq,
) C.int {
	return with("ibv_create_cq", c, func(ctx *deviceContext) error {
		cq, err := ctx.createProgramCQ(int(depth), userContext, channel, int(vector))
		if err == nil {
			*out = cq.c
		}
		return err
	})
}

// createProgramCQ is createCQ for arguments that have not been checked.
func (ctx *deviceContext) createProgramCQ(depth int, userContext unsafe.Pointer, channel *C.struct_ibv_comp_channel, vector int,
) (cq *completionQueue, err error) {
	if depth < 1 || vector != 0 {
		return nil, check.Invalid("cqe is %d and comp_vector %d, but they must be positive and 0", depth, vector)
	}
	var ch *compChannel
	if channel != nil {
		if ch, err = find[compChannel](channel); err != nil {
			return nil, err
		}
	}
	return ctx.createCQ(depth, userContext, ch)
}

//export goCreateExtendedCQ
func goCreateExtendedCQ(c *C.struct_ibv_context, attr *C.struct_ibv_cq_init_attr_ex, out **C.struct_ibv_cq_ex) C.int {
	return with("ibv_create_cq_ex", c, func(ctx *deviceContext) error {
		const times = C.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | C.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK
		switch {
		case attr == nil:
			return errNull
		case attr.wc_flags&^(C.IBV_WC_STANDARD_FLAGS|times) != 0:
			return unsupported("a completion's VLAN, flow tag or tag-matching data")
		case attr.comp_mask&^C.IBV_CQ_INIT_ATTR_MASK_FLAGS != 0,
			attr.comp_mask != 0 && attr.flags&^C.IBV_CREATE_CQ_ATTR_SINGLE_THREADED != 0:
			return unsupported("a CQ that has a parent domain or ignores an overrun")
		}
		cq, err := ctx.createProgramCQ(int(attr.cqe), attr.cq_context, attr.channel, int(attr.comp_vector))
		if err != nil {
			return err
		}
		*out = (*C.struct_ibv_cq_ex)(unsafe.Pointer(cq.c))
		if attr.wc_flags&times != 0 {
			return emul.StampCompletions(cq.cq)
		}
		return nil
	})
}

//export goResizeCQ
func goResizeCQ(c *C.struct_ibv_cq, depth C.int) C.int {
	return with("ibv_resize_cq", c, func(cq *completionQueue) error {
		err := emul.ResizeCQ(cq.cq, int(depth))
		c.cqe = C.int(cq.cq.Depth())
		return err
	})
}

//export goDestroyCQ
func goDestroyCQ(c *C.struct_ibv_cq) C.int {
	return with("ibv_destroy_cq", c, (*completionQueue).free)
}

//export goArmCQ
func goArmCQ(c *C.struct_ibv_cq, solicitedOnly C.int) C.int {
	cq, err := find[completionQueue](c)
	switch {
	case err != nil || cq.events == nil: // with no channel the event would go nowhere
	case solicitedOnly != 0:
		err = cq.cq.Arm(verbs.NotifySolicited)
	default:
		err = cq.cq.Arm(verbs.NotifyAll)
	}
	return result("ibv_req_notify_cq", err)
}

// goPollCQ gives the completions' times too, if times is not NULL.
//
//export goPollCQ
func goPollCQ(c *C.struct_ibv_cq, most C.int, out *C.struct_ibv_wc, times *C.uint64_t, count *C.int) C.int {
	cq, err := find[completionQueue](c)
	if err == nil && (most < 0 || most > 0 && out == nil) {
		err = check.Invalid("room for %d completions at %p", most, out)
	}
	if err != nil {
		return result("ibv_poll_cq", err)
	}
	cq.mu.Lock()
	defer cq.mu.Unlock()
	for room := unsafe.Slice(out, most); len(room) > 0; {
		var stamps []uint64
		if times != nil {
			stamps = unsafe.Slice((*uint64)(times), most)[*count:]
		}
		n, err := emul.PollStamped(cq.cq, cq.batch[:min(len(room), batchSize)], stamps)
		for i := range n {
			translate(&room[i], &cq.batch[i])
		}
		*count += C.int(n)
		if n < batchSize || err != nil {
			return result("ibv_poll_cq", err)
		}
		room = room[n:]
	}
	return 0
}

var statuses = [...]C.enum_ibv_wc_status{
	verbs.StatusOK:                   C.IBV_WC_SUCCESS,
	verbs.StatusFlushed:              C.IBV_WC_WR_FLUSH_ERR,
	verbs.StatusLocalLength:          C.IBV_WC_LOC_LEN_ERR,
	verbs.StatusLocalProtection:      C.IBV_WC_LOC_PROT_ERR,
	verbs.StatusLocalOperation:       C.IBV_WC_LOC_QP_OP_ERR,
	verbs.StatusBindError:            C.IBV_WC_MW_BIND_ERR,
	verbs.StatusBadResponse:          C.IBV_WC_BAD_RESP_ERR,
	verbs.StatusRemoteAccess:         C.IBV_WC_REM_ACCESS_ERR,
	verbs.StatusRemoteInvalidRequest: C.IBV_WC_REM_INV_REQ_ERR,
	verbs.StatusRemoteOperation:      C.IBV_WC_REM_OP_ERR,
	verbs.StatusRetryExceeded:        C.IBV_WC_RETRY_EXC_ERR,
	verbs.StatusRNRRetryExceeded:     C.IBV_WC_RNR_RETRY_EXC_ERR,
	verbs.StatusGeneralError:         C.IBV_WC_GENERAL_ERR,
}

var completedOps = [...]C.enum_ibv_wc_opcode{
	verbs.OpSend:            C.IBV_WC_SEND,
	verbs.OpSendImm:         C.IBV_WC_SEND,
	verbs.OpSendInvalidate:  C.IBV_WC_SEND,
	verbs.OpWrite:           C.IBV_WC_RDMA_WRITE,
	verbs.OpWriteImm:        C.IBV_WC_RDMA_WRITE,
	verbs.OpRead:            C.IBV_WC_RDMA_READ,
	verbs.OpFetchAdd:        C.IBV_WC_FETCH_ADD,
	verbs.OpCmpSwap:         C.IBV_WC_COMP_SWAP,
	verbs.OpLocalInvalidate: C.IBV_WC_LOCAL_INV,
	verbs.OpBindMW:          C.IBV_WC_BIND_MW,
	verbs.OpRecv:            C.IBV_WC_RECV,
	verbs.OpRecvImm:         C.IBV_WC_RECV_RDMA_WITH_IMM,
}

func translate(out *C.struct_ibv_wc, wc *verbs.Completion) {
	*out = C.struct_ibv_wc{
		wr_id:    C.uint64_t(wc.ID),
		status:   statuses[wc.Status],
		opcode:   completedOps[wc.Op],
		byte_len: C.uint32_t(wc.Length),
		qp_num:   C.uint32_t(wc.QP.Num()),
		src_qp:   C.uint32_t(wc.Source.Num),
		slid:     C.uint16_t(wc.Source.LID),
		sl:       C.uint8_t(wc.Source.ServiceLevel),
	}
	// cgo calls the union of imm_data and invalidated_rkey anon0.
	switch {
	case wc.Status != verbs.StatusOK:
		// The program may well end as soon as it sees this.
		if qp := lookup[queuePair](wc.QP); qp != nil {
			qp.explainCause(cmp.Or(wc.Cause, wc.QP.Err()))
		}
	case wc.Op == verbs.OpRecvImm, wc.HasImm:
		out.wc_flags = C.IBV_WC_WITH_IMM
		binary.BigEndian.PutUint32(out.anon0[:], uint32(wc.Imm))
	case wc.Invalidated:
		out.wc_flags = C.IBV_WC_WITH_INV
		binary.NativeEndian.PutUint32(out.anon0[:], uint32(wc.InvalidatedKey))
	case wc.Op == verbs.OpFetchAdd, wc.Op == verbs.OpCmpSwap:
		out.byte_len = 8
	}
	if wc.Source.HasGRH {
		out.wc_flags |= C.IBV_WC_GRH
	}
}
