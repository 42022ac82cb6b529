//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"sync"

	"github.com/goiwarp/iwarp/verbs"
)

type channel struct {
	resource
	c     *C.struct_ibv_comp_channel
	stop  func()
	fired *mailbox[*cq]

	mu  sync.Mutex // held from reading an event until its CQ is known
	cqs map[C.uintptr_t]*cq
}

func (d *device) CreateCompChannel() (verbs.CompChannel, error) {
	ch, err := d.createChannel()
	return result[verbs.CompChannel]("create completion channel", ch, err)
}

func (d *device) sharedChannel() (*channel, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.shared == nil {
		ch, err := d.createChannel()
		if err != nil {
			return nil, err
		}
		d.shared = ch
	}
	return d.shared, nil
}

func (d *device) createChannel() (*channel, error) {
	ch := &channel{resource: resource{dev: d}, fired: newMailbox[*cq](), cqs: map[C.uintptr_t]*cq{}}
	return ch, d.p.create(&ch.object, ch, func() (err error) {
		if ch.c, err = C.ibv_create_comp_channel(d.adapter.c); ch.c == nil {
			return failure("ibv_create_comp_channel", err)
		}
		if ch.stop, err = watch(int(ch.c.fd), ch.drain); err != nil {
			C.ibv_destroy_comp_channel(ch.c)
		}
		return err
	})
}

func (ch *channel) add(c *cq) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.cqs[address(c.c)] = c
}

func (ch *channel) remove(c *cq) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	delete(ch.cqs, address(c.c))
}

func (ch *channel) drain() {
	for {
		ch.mu.Lock()
		addr := C.next_cq_event(address(ch.c))
		c := ch.cqs[addr]
		ch.mu.Unlock()
		if addr == 0 {
			return
		}
		if c != nil {
			c.notified()
		}
	}
}

func (ch *channel) Next(ctx context.Context) (verbs.CQ, error) {
	c, err := ch.fired.next(ctx)
	return result[verbs.CQ]("next notification", c, err)
}

func (ch *channel) Close() error {
	return ch.release("completion channel", func() error {
		ch.stop()
		ch.fired.close()
		ch.c.refcnt = 0 // libibverbs still counts the CQs of a device that was removed
		rc, errno := C.ibv_destroy_comp_channel(ch.c)
		return code("ibv_destroy_comp_channel", rc, errno)
	})
}
