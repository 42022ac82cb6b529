//go:build ibverbs

package standin

// #include "standin.h"
import "C"

import (
	"slices"
	"syscall"
	"unsafe"
)

// A Conn is the adapter's side of one connection. Its methods are the peer's acts.
type Conn struct {
	a            *Adapter
	id           *C.struct_rdma_cm_id
	qp           *C.struct_ibv_qp
	state        C.enum_ibv_qp_state
	ird, ord     int
	pooled       int // what it has drawn from the adapter's IRD
	refusal      C.int
	sends        []*request // not yet complete
	recvs        []*request
	sent         chan Message
	terms        Terms
	failNext     bool
	refusedState C.enum_ibv_qp_state
	stateRefusal C.int
}

// A Message is what a request put on the wire when it started.
type Message struct {
	Read      bool
	Data      string
	Solicited bool
}

type request struct {
	id       C.uint64_t
	op       C.enum_ibv_wr_opcode
	flags    C.uint
	bufs     [][]byte
	length   C.uint32_t // for a Read's completion
	started  bool
	finished bool
}

// Newest returns the connection of the last Resolve, or of the last QP with no endpoint.
func (a *Adapter) Newest() *Conn {
	defer lock()()
	return a.newest
}

// Depths gives the IRD and ORD that the adapter uses.
func (c *Conn) Depths() (ird, ord int) {
	defer lock()()
	return c.ird, c.ord
}

// Sent gives the messages in the order in which they left.
func (c *Conn) Sent() <-chan Message { return c.sent }

// Deliver completes the oldest receive with data.
func (c *Conn) Deliver(data string) {
	defer lock()()
	r := c.recvs[0]
	c.recvs = c.recvs[1:]
	r.fill(data)
	c.complete(c.qp.recv_cq, r, C.IBV_WC_SUCCESS, C.uint32_t(len(data)))
}

// AnswerRead answers the oldest Read that has left.
func (c *Conn) AnswerRead(data string) {
	defer lock()()
	r := c.sends[slices.IndexFunc(c.sends, func(r *request) bool { return r.started && !r.finished })]
	r.fill(data)
	r.finished = true
	c.run()
}

// BeginClose is the moment at which the driver has learnt that the connection
// is ending. It has neither flushed the QP nor told the program.
func (c *Conn) BeginClose() {
	defer lock()()
	c.state = C.IBV_QPS_SQD
}

// Disconnected tells the program that the connection has ended, in good order
// if errno is 0.
func (c *Conn) Disconnected(errno syscall.Errno) {
	defer lock()()
	c.a.event(c.id, C.RDMA_CM_EVENT_DISCONNECTED, -C.int(errno))
}

// RefusePosts makes posts to a sound QP fail with errno, or with 0 work again.
func (c *Conn) RefusePosts(errno syscall.Errno) {
	defer lock()()
	c.refusal = C.int(errno)
}

func buffers(list *C.struct_ibv_sge, n C.int) (bufs [][]byte) {
	for _, sge := range unsafe.Slice(list, n) {
		bufs = append(bufs, unsafe.Slice(*(**byte)(unsafe.Pointer(&sge.addr)), sge.length))
	}
	return bufs
}

func (r *request) fill(data string) {
	for _, buf := range r.bufs {
		data = data[copy(buf, data):]
	}
}

// refuses gives the code, if any, with which a post fails before its first request.
func (c *Conn) refuses() C.int {
	if (c.a.cfg.Model == T6 || c.a.cfg.Model == Other) && c.state != C.IBV_QPS_INIT && c.state != C.IBV_QPS_RTS {
		return -C.EINVAL
	}
	return c.refusal
}

//export standinPostRecv
func standinPostRecv(qp *C.struct_ibv_qp, wr *C.struct_ibv_recv_wr, bad **C.struct_ibv_recv_wr) C.int {
	defer lock()()
	c := current.qps[qp]
	if rc := c.refuses(); rc != 0 {
		*bad = wr
		return rc
	}
	for ; wr != nil; wr = wr.next {
		c.recvs = append(c.recvs, &request{id: wr.wr_id, bufs: buffers(wr.sg_list, wr.num_sge)})
	}
	return 0
}

//export standinPostSend
func standinPostSend(qp *C.struct_ibv_qp, wr *C.struct_ibv_send_wr, bad **C.struct_ibv_send_wr) C.int {
	defer lock()()
	c := current.qps[qp]
	if rc := c.refuses(); rc != 0 {
		*bad = wr
		return rc
	}
	defer c.run()
	t6 := current.cfg.Model == T6
	merged := t6 && merges(wr)
	for ; wr != nil; wr = wr.next {
		if c.failNext {
			c.complete(qp.send_cq, &request{id: wr.wr_id}, C.IBV_WC_LOC_LEN_ERR, 0)
			c.state, c.failNext = C.IBV_QPS_SQE, false
			continue
		}
		if wr.opcode == C.IBV_WR_RDMA_WRITE_WITH_IMM && current.cfg.NoWriteImm {
			*bad = wr
			return -C.EINVAL
		}
		r := &request{id: wr.wr_id, op: wr.opcode, flags: wr.send_flags, bufs: buffers(wr.sg_list, wr.num_sge)}
		if r.flags&C.IBV_SEND_INLINE != 0 {
			r.bufs = [][]byte{slices.Concat(r.bufs...)}
		}
		if t6 && !isSend(wr) {
			r.flags &^= C.IBV_SEND_FENCE
		}
		if merged {
			r.flags &^= C.IBV_SEND_FENCE | C.IBV_SEND_SOLICITED
		}
		if wr.num_sge > 0 || t6 && wr.sg_list != nil { // cxgb4 does not look at the count
			r.length = wr.sg_list.length
		}
		c.sends = append(c.sends, r)
	}
	return 0
}

func isSend(wr *C.struct_ibv_send_wr) bool {
	return wr.opcode == C.IBV_WR_SEND || wr.opcode == C.IBV_WR_SEND_WITH_INV
}

// merges reports whether cxgb4 makes one request of a list: a Write and a Send of 16 bytes.
func merges(wr *C.struct_ibv_send_wr) bool {
	send := wr.next
	return send != nil && send.next == nil && wr.opcode == C.IBV_WR_RDMA_WRITE && wr.sg_list.length > 0 &&
		isSend(send) && send.sg_list.length == 16 && send.num_sge == 1
}

// run starts all that it can, and completes in order what has finished.
func (c *Conn) run() {
	if c.state == C.IBV_QPS_SQE {
		c.flushSends()
	}
	reading := false
	for _, r := range c.sends {
		if !r.started {
			if reading && r.flags&C.IBV_SEND_FENCE != 0 {
				break
			}
			m := Message{Read: r.op == C.IBV_WR_RDMA_READ, Solicited: r.flags&C.IBV_SEND_SOLICITED != 0}
			if r.started, r.finished = true, !m.Read; !m.Read {
				m.Data = string(slices.Concat(r.bufs...))
			}
			if r.op != C.IBV_WR_BIND_MW && r.op != C.IBV_WR_LOCAL_INV {
				c.sent <- m
			}
		}
		reading = reading || !r.finished
	}
	for ; len(c.sends) > 0 && c.sends[0].finished; c.sends = c.sends[1:] {
		if r := c.sends[0]; r.flags&C.IBV_SEND_SIGNALED != 0 {
			c.complete(c.qp.send_cq, r, C.IBV_WC_SUCCESS, r.length)
		}
	}
}

func (c *Conn) complete(on *C.struct_ibv_cq, r *request, status C.enum_ibv_wc_status, length C.uint32_t) {
	c.a.cqs[on].add(C.struct_ibv_wc{wr_id: r.id, status: status, byte_len: length, qp_num: c.qp.qp_num})
}

func (c *Conn) flushSends() {
	for _, r := range c.sends {
		c.complete(c.qp.send_cq, r, C.IBV_WC_WR_FLUSH_ERR, 0)
	}
	c.sends = nil
}

func (c *Conn) flush() {
	c.flushSends()
	for _, r := range c.recvs {
		c.complete(c.qp.recv_cq, r, C.IBV_WC_WR_FLUSH_ERR, 0)
	}
	c.state, c.recvs = C.IBV_QPS_ERR, nil
}
