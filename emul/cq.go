package emul

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ring"
	"github.com/goiwarp/iwarp/verbs"
)

// cqReserve is the most entries that a CQ gets before it needs them.
const cqReserve = 4096

type cq struct {
	member
	depth   atomic.Int64 // it changes under mu
	channel *channel
	group   progress.Group // ready when there is an entry or an error to take

	mu      sync.Mutex
	entries ring.Queue[cqe]
	err     error
	stamped bool
	armed   bool
	armedTo verbs.Notify
}

// A cqe is a completion, and the queue slots that polling it frees.
type cqe struct {
	verbs.Completion
	freed *atomic.Uint64
	slots uint32
	recv  bool
	seq   uint64
	time  uint64 // by Clock, if the CQ is stamped
}

func (e *cqe) retired() Retired { return Retired{QP: e.QP, Recv: e.recv, Seq: e.seq, Status: e.Status} }

func (d *device) CreateCQ(cfg verbs.CQConfig) (verbs.CQ, error) {
	c := &cq{member: member{dev: d}}
	c.group.Init(d.p.links.Engine)
	var parents []*object
	err := check.CQ(&d.attr, &cfg)
	if err == nil && cfg.Channel != nil {
		if c.channel, err = own[*channel](d, "Channel", cfg.Channel); err == nil {
			parents = append(parents, &c.channel.object)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("create CQ: %w", err)
	}
	c.depth.Store(int64(cfg.Depth))
	c.entries.Reserve(min(cfg.Depth, cqReserve))
	if err := d.adopt(&c.object, "CQ", c, parents...); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *cq) Depth() int { return int(c.depth.Load()) }

// ResizeCQ is ibv_resize_cq. The CQ keeps its completions, for which depth must have room.
func ResizeCQ(queue verbs.CQ, depth int) error {
	c, err := own[*cq](nil, "the CQ", queue)
	if err == nil {
		err = c.resize(depth)
	}
	if err != nil {
		return fmt.Errorf("resize CQ: %w", err)
	}
	return nil
}

func (c *cq) resize(depth int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return c.err
	}
	if held, limit := c.entries.Len(), c.dev.attr.Limits.MaxCQDepth; depth < max(held, 1) || depth > limit {
		return check.Invalid("the depth is %d, but the CQ holds %d completions, and the device allows 1 to %d", depth, held, limit)
	}
	c.depth.Store(int64(depth))
	return nil
}

// push adds a completion. The caller holds the lock of its QP.
func (c *cq) push(e *cqe, solicited bool) {
	c.mu.Lock()
	if c.err != nil || c.entries.Len() == c.Depth() {
		e.freed.Add(uint64(e.slots))
		if c.err == nil {
			err := c.overrun(fmt.Errorf("%w: more than its depth of %d completions went unpolled", verbs.ErrOverrun, c.Depth()))
			c.p.links.Go(func() { c.failQPs(err) })
		}
		c.mu.Unlock()
		return
	}
	if c.stamped {
		e.time = Clock()
	}
	*c.entries.Push() = *e
	if c.entries.Len() == 1 {
		c.group.SetReady(true)
	}
	if c.group.Asleep() {
		c.notify(solicited || e.Status != verbs.StatusOK)
	}
	c.mu.Unlock()
}

func (c *cq) notify(urgent bool) {
	switch {
	case c.channel == nil:
		c.group.Wake()
	case c.armed && (urgent || c.armedTo == verbs.NotifyAll):
		c.armed = false
		c.group.Disarm()
		c.channel.fire(c)
	}
}

// wreck makes the CQ unusable. Its lock is held.
func (c *cq) wreck(err error) {
	c.err = err
	for ; c.entries.Len() > 0; c.entries.Pop() {
		e := c.entries.At(0)
		e.freed.Add(uint64(e.slots))
	}
	c.group.SetReady(true)
	c.group.Wake()
}

// freeSlots gives a QP that has been reset the slots of its completions that are still here.
func (c *cq) freeSlots(q *qp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.entries.Len() {
		if e := c.entries.At(i); e.QP == q && (!e.recv || q.srq == nil) {
			e.freed.Add(uint64(e.slots))
			e.slots = 0
		}
	}
}

// discard takes away the completions of a QP that has been reset, as adapters do. Those
// of an SRQ stay, since the program needs their buffers back.
func (c *cq) discard(q *qp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range c.entries.Len() {
		e := *c.entries.At(0)
		if c.entries.Pop(); e.QP == q && (!e.recv || q.srq == nil) {
			c.handOut(&e)
		} else {
			*c.entries.Push() = e
		}
	}
	if c.err == nil && c.entries.Len() == 0 {
		c.group.SetReady(false)
	}
}

// handOut gives the program back what a completion holds.
func (c *cq) handOut(e *cqe) {
	for _, polled := range c.p.hooks.polled {
		polled(e.retired())
	}
	if e.slots > 0 {
		e.freed.Add(uint64(e.slots))
	}
}

// overrun is wreck with an event. It returns err, or nil if the CQ had failed before.
func (c *cq) overrun(err error) error {
	if c.err != nil {
		return nil
	}
	c.wreck(err)
	c.dev.raise(verbs.Event{Type: verbs.EventCQError, CQ: c, Err: err}, &c.object)
	c.notify(true)
	return err
}

func (c *cq) failQPs(err error) {
	for _, q := range c.dev.liveQPs() {
		if q.sendCQ == c || q.recvCQ == c {
			q.fail(err)
		}
	}
}

func (c *cq) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *cq) release(bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wreck(fmt.Errorf("the CQ is %w", verbs.ErrClosed))
}

// take moves what is there to wcs, and its times to times unless that is nil.
func (c *cq) take(wcs []verbs.Completion, times []uint64) (int, error) {
	if !c.group.Ready() {
		return 0, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := min(len(wcs), c.entries.Len())
	for i := range n {
		e := c.entries.At(0)
		if wcs[i] = e.Completion; times != nil {
			times[i] = e.time
		}
		c.handOut(e)
		c.entries.Pop()
	}
	if c.err == nil && c.entries.Len() == 0 {
		c.group.SetReady(false)
	} else if c.channel == nil && c.group.Asleep() {
		c.group.Wake() // the next one
	}
	if c.err != nil {
		return 0, fmt.Errorf("poll: %w", c.err)
	}
	return n, nil
}

func (c *cq) Poll(wcs []verbs.Completion) (int, error) {
	c.group.Poll()
	return c.take(wcs, nil)
}

func (c *cq) Wait(ctx context.Context, wcs []verbs.Completion) (int, error) {
	switch {
	case len(wcs) == 0:
		return 0, fmt.Errorf("wait: %w", check.Invalid("no room for a completion"))
	case c.channel != nil:
		return 0, fmt.Errorf("wait: %w", check.Invalid("the CQ has a Channel; use Arm and Channel.Next"))
	}
	for {
		if err := c.group.Wait(ctx); err != nil {
			return 0, err
		}
		if n, err := c.take(wcs, nil); n > 0 || err != nil {
			return n, err
		}
	}
}

func (c *cq) Arm(when verbs.Notify) error {
	switch {
	case c.channel == nil:
		return fmt.Errorf("arm: %w", check.Invalid("the CQ has no Channel"))
	case when > verbs.NotifySolicited:
		return fmt.Errorf("arm: %w", check.Invalid("%d is not NotifyAll or NotifySolicited", when))
	}
	c.mu.Lock()
	err := c.err
	if err == nil && !c.armed {
		c.armed, c.armedTo = true, when
		c.group.Arm()
	}
	c.armedTo = min(c.armedTo, when) // arming again never narrows
	c.mu.Unlock()
	if err != nil {
		return fmt.Errorf("arm: %w", err)
	}
	c.group.HandBack()
	return nil
}
