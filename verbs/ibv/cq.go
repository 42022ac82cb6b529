//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// The top bits of a wr_id name the queue, since the opcode of a failed
// completion is not valid. The rest is a sequence number or an SRQ's slot.
const (
	idRecv = 1 << 63
	idSRQ  = 1 << 62
)

const (
	pollBatch = 64
	// waitSpins is how many empty polls Wait makes before it parks: tens of
	// microseconds, which is about what parking costs.
	waitSpins = 512
)

type cq struct {
	resource
	channel *channel
	private bool // the channel is the device's, and serves Wait
	depth   int
	overrun atomic.Bool

	waiters atomic.Int32
	wake    chan struct{}
	dead    chan struct{} // closed by Close or an overrun
	kill    func()

	mu      sync.Mutex
	c       *C.struct_ibv_cq // nil once closed
	wcs     *[pollBatch]C.struct_ibv_wc
	qps     map[C.uint32_t]*qp
	recent  *qp
	backlog []entry // older than anything that the device still holds
	armed   bool
	swallow bool // the device's notification has been given already
}

// An entry is a completion that has left the device and waits for Poll.
type entry struct {
	wc    verbs.Completion
	queue *ledger // nil for an SRQ's, and once its QP has been reset
	frees uint64
}

func (d *device) CreateCQ(cfg verbs.CQConfig) (verbs.CQ, error) {
	c, err := d.createCQ(cfg)
	return result[verbs.CQ]("create CQ", c, err)
}

func (d *device) createCQ(cfg verbs.CQConfig) (c *cq, err error) {
	if err := check.CQ(&d.attr, &cfg); err != nil {
		return nil, err
	}
	c = &cq{resource: resource{dev: d}, private: cfg.Channel == nil, qps: map[C.uint32_t]*qp{},
		wake: make(chan struct{}, 1), dead: make(chan struct{})}
	c.kill = sync.OnceFunc(func() { close(c.dead) })
	if c.private {
		c.channel, err = d.sharedChannel()
	} else {
		c.channel, err = own[*channel](d, "Channel", cfg.Channel)
	}
	if err != nil {
		return nil, err
	}
	return c, d.p.create(&c.object, c, func() (err error) {
		if c.c, err = C.ibv_create_cq(d.adapter.c, C.int(cfg.Depth), nil, c.channel.c, 0); c.c == nil {
			return diagnoseMemory(failure("ibv_create_cq", err))
		}
		c.depth = int(c.c.cqe)
		c.wcs = allocate[[pollBatch]C.struct_ibv_wc](0)
		c.channel.add(c)
		d.subscribe(address(c.c), c)
		return nil
	}, &c.channel.object)
}

func (c *cq) Depth() int { return c.depth }

var (
	errPollClosed  = fmt.Errorf("poll: CQ %w", verbs.ErrClosed)
	errPollOverrun = fmt.Errorf("poll: %w", verbs.ErrOverrun)
)

func (c *cq) Poll(wcs []verbs.Completion) (int, error) {
	c.mu.Lock()
	n, err := c.poll(wcs)
	c.mu.Unlock()
	// Whoever sees a failure must find its cause.
	for i := range wcs[:n] {
		if wcs[i].Status != verbs.StatusOK {
			wcs[i].Cause = wcs[i].Cause.(*pendingCause).settle() //nolint:errorlint // it is never wrapped
		}
	}
	return n, err
}

func (c *cq) poll(wcs []verbs.Completion) (n int, err error) {
	switch {
	case c.c == nil:
		return 0, errPollClosed
	case c.overrun.Load():
		return 0, errPollOverrun
	case len(c.backlog) > 0:
		n = c.fromBacklog(wcs)
	}
	for n < len(wcs) {
		want := min(len(wcs)-n, pollBatch)
		got := int(C.poll_cq(address(c.c), address(c.wcs), C.int(want)))
		if got < 0 && n == 0 {
			return 0, fmt.Errorf("poll: ibv_poll_cq returned %d", got)
		}
		for i := range got {
			if queue, ok := c.translate(&c.wcs[i], &wcs[n]); ok {
				if queue != nil {
					queue.freed.Store(queue.tail)
				}
				n++
			}
		}
		if got < want {
			break
		}
	}
	return n, nil
}

func (c *cq) fromBacklog(wcs []verbs.Completion) int {
	n := min(len(wcs), len(c.backlog))
	for i, e := range c.backlog[:n] {
		wcs[i] = e.wc
		if e.queue != nil {
			e.queue.freed.Store(e.frees)
		}
	}
	clear(c.backlog[:n])
	if n == len(c.backlog) {
		c.backlog = c.backlog[:0]
	} else {
		c.backlog = c.backlog[n:]
	}
	return n
}

// translate fills in out, and returns the ledger that the request was in.
func (c *cq) translate(wc *C.struct_ibv_wc, out *verbs.Completion) (queue *ledger, ok bool) {
	q := c.recent
	if q == nil || q.num != wc.qp_num {
		if q = c.qps[wc.qp_num]; q == nil {
			return nil, false
		}
		c.recent = q
	}
	id, op, success := uint64(wc.wr_id), verbs.OpRecv, wc.status == C.IBV_WC_SUCCESS
	if id&idSRQ != 0 {
		id = q.srq.complete(uint32(id))
	} else {
		if queue = &q.send.ledger; id&idRecv != 0 {
			queue = &q.recv.ledger
		}
		s := queue.complete(id&^idRecv, success)
		if s == nil {
			return nil, false
		}
		if s.op == verbs.OpRead && success && q.send.fence != nil {
			if q.send.fence.answered(id); !s.signaled {
				return nil, false
			}
		}
		id, op = s.id, s.op
	}
	*out = verbs.Completion{ID: id, QP: q, Op: op}
	if !success {
		e := q.epoch.Load()
		if out.Status = status(wc.status); out.Status == verbs.StatusFlushed {
			out.Cause = e.flushed(op)
			return queue, queue == nil || !e.resetting.Load()
		}
		out.Cause = e.failed(op, fmt.Errorf("%v of work request %d failed on device %s: %s (vendor code %#x)%s",
			op, id, c.dev.attr.Name, C.GoString(C.ibv_wc_status_str(wc.status)), wc.vendor_err, q.usualCauses(out.Status)))
		return queue, true
	}
	if out.Length = uint32(wc.byte_len); op != verbs.OpRecv {
		return queue, true
	}
	if q.cfg.Type == verbs.UD {
		out.Source = verbs.Source{Num: uint32(wc.src_qp), ServiceLevel: uint8(wc.sl), HasGRH: wc.wc_flags&C.IBV_WC_GRH != 0}
		if c.dev.attr.Transport == verbs.InfiniBand {
			out.Source.LID = verbs.LID(wc.slid)
		}
	}
	switch {
	case wc.opcode == C.IBV_WC_RECV_RDMA_WITH_IMM:
		out.Op = verbs.OpRecvImm
		fallthrough
	case wc.wc_flags&C.IBV_WC_WITH_IMM != 0:
		out.HasImm, out.Imm = true, uint64(binary.BigEndian.Uint32(wc.anon0[:]))
	case wc.wc_flags&C.IBV_WC_WITH_INV != 0,
		// rxe passes on the kernel's value of that flag, which is this one's here.
		wc.wc_flags&C.IBV_WC_IP_CSUM_OK != 0 && c.dev.vendor == vendorRxe:
		out.Invalidated, out.InvalidatedKey = true, verbs.RKey(binary.NativeEndian.Uint32(wc.anon0[:]))
	}
	return queue, true
}

var statuses = map[C.enum_ibv_wc_status]verbs.Status{
	C.IBV_WC_WR_FLUSH_ERR:      verbs.StatusFlushed,
	C.IBV_WC_LOC_LEN_ERR:       verbs.StatusLocalLength,
	C.IBV_WC_LOC_PROT_ERR:      verbs.StatusLocalProtection,
	C.IBV_WC_LOC_ACCESS_ERR:    verbs.StatusLocalProtection,
	C.IBV_WC_LOC_QP_OP_ERR:     verbs.StatusLocalOperation,
	C.IBV_WC_MW_BIND_ERR:       verbs.StatusBindError,
	C.IBV_WC_BAD_RESP_ERR:      verbs.StatusBadResponse,
	C.IBV_WC_REM_ACCESS_ERR:    verbs.StatusRemoteAccess,
	C.IBV_WC_REM_INV_REQ_ERR:   verbs.StatusRemoteInvalidRequest,
	C.IBV_WC_REM_OP_ERR:        verbs.StatusRemoteOperation,
	C.IBV_WC_RETRY_EXC_ERR:     verbs.StatusRetryExceeded,
	C.IBV_WC_RNR_RETRY_EXC_ERR: verbs.StatusRNRRetryExceeded,
}

func status(s C.enum_ibv_wc_status) verbs.Status {
	if known, ok := statuses[s]; ok {
		return known
	}
	return verbs.StatusGeneralError
}

// collect moves what the device holds to the backlog, so that the ledgers are
// up to date. The caller holds c.mu.
func (c *cq) collect() {
	for got := pollBatch; got == pollBatch && !c.overrun.Load(); {
		got = int(C.poll_cq(address(c.c), address(c.wcs), pollBatch))
		for i := range got {
			var wc verbs.Completion
			if queue, ok := c.translate(&c.wcs[i], &wc); ok {
				c.keep(wc, queue)
			}
		}
	}
}

func (c *cq) keep(wc verbs.Completion, queue *ledger) {
	if len(c.backlog) >= c.depth {
		c.dev.adapter.mu.Lock()
		defer c.dev.adapter.mu.Unlock()
		c.overflow()
		return
	}
	e := entry{wc: wc, queue: queue}
	if queue != nil {
		e.frees = queue.tail
	}
	c.backlog = append(c.backlog, e)
}

// overflow fails the CQ and its QPs. The caller holds the adapter's lock.
func (c *cq) overflow() {
	if c.overrun.Swap(true) {
		return
	}
	c.kill()
	c.dev.adapter.failQPs(verbs.ErrOverrun, func(q *qp) bool { return q.send.cq == c || q.recv.cq == c })
	c.dev.report(verbs.Event{Type: verbs.EventCQError, CQ: c, Err: verbs.ErrOverrun})
}

// flush completes what the device has left unfinished in a stopped queue. The
// caller holds c.mu.
func (c *cq) flush(q *qp, queue *ledger) {
	queue.sweep(func(seq uint64) {
		s := queue.complete(seq, false)
		c.keep(verbs.Completion{ID: s.id, QP: q, Op: s.op, Status: verbs.StatusFlushed, Cause: q.epoch.Load().flushed(s.op)}, queue)
	})
	// The device knows nothing of these, and siw does not count its own flushed
	// receives as solicited.
	if n := len(c.backlog); n > 0 && c.backlog[n-1].wc.Status != verbs.StatusOK {
		signal(c.wake)
		if c.armed {
			c.armed, c.swallow = false, true
			c.channel.fired.put(c, math.MaxInt)
		}
	}
}

// forget lets go of a QP that has been destroyed. The caller holds c.mu.
func (c *cq) forget(q *qp, dropFlushed bool) {
	delete(c.qps, q.num)
	c.recent = nil
	if dropFlushed {
		c.backlog = slices.DeleteFunc(c.backlog, func(e entry) bool {
			return e.wc.QP == q && e.queue != nil && e.wc.Status == verbs.StatusFlushed
		})
	}
}

func (c *cq) Wait(ctx context.Context, wcs []verbs.Completion) (int, error) {
	switch {
	case len(wcs) == 0:
		return 0, fmt.Errorf("wait: %w", check.Invalid("no room for a completion"))
	case !c.private:
		return 0, fmt.Errorf("wait: %w", check.Invalid("the CQ has a Channel; use Arm and the channel's Next"))
	}
	for range waitSpins {
		if n, err := c.Poll(wcs); n > 0 || err != nil {
			return n, err
		}
	}
	c.waiters.Add(1)
	defer func() {
		// One notification wakes one waiter, which may leave completions behind
		// and the CQ unarmed.
		if c.waiters.Add(-1) > 0 {
			signal(c.wake)
		}
	}()
	for {
		if err := c.arm(verbs.NotifyAll); err != nil {
			return 0, fmt.Errorf("wait: %w", err)
		}
		if n, err := c.Poll(wcs); n > 0 || err != nil {
			return n, err
		}
		select {
		case <-c.wake:
		case <-c.dead:
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

func (c *cq) Arm(when verbs.Notify) (err error) {
	switch {
	case when > verbs.NotifySolicited:
		err = check.Invalid("unknown kind of notification %d", when)
	case c.private:
		err = check.Invalid("the CQ has no Channel")
	default:
		err = c.arm(when)
	}
	if err != nil {
		return fmt.Errorf("arm: %w", err)
	}
	return nil
}

func (c *cq) arm(when verbs.Notify) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.c == nil:
		return verbs.ErrClosed
	case c.overrun.Load():
		return verbs.ErrOverrun
	}
	c.armed, c.swallow = !c.private, false
	return code("ibv_req_notify_cq", C.arm_cq(address(c.c), C.int(when)), nil)
}

// notified passes on the device's notification.
func (c *cq) notified() {
	if c.private {
		signal(c.wake)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.c != nil && !c.swallow {
		c.channel.fired.put(c, math.MaxInt)
	}
	c.armed, c.swallow = false, false
}

func (c *cq) Close() error {
	return c.release("CQ", func() error {
		c.dev.unsubscribe(address(c.c))
		c.channel.remove(c)
		c.mu.Lock()
		defer c.mu.Unlock()
		rc, errno := C.ibv_destroy_cq(c.c)
		if err := c.dev.unlessRemoved(code("ibv_destroy_cq", rc, errno)); err != nil {
			return err
		}
		free(c.wcs)
		c.c, c.wcs, c.backlog = nil, nil, nil
		c.kill()
		c.channel.fired.remove(func(fired *cq) bool { return fired == c })
		return nil
	})
}
