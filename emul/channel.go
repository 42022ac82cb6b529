package emul

import (
	"context"
	"fmt"

	"github.com/goiwarp/iwarp/verbs"
)

type channel struct {
	member
	fired mailbox[*cq]
}

func (d *device) CreateCompChannel() (verbs.CompChannel, error) {
	ch := &channel{member: member{dev: d}}
	ch.fired.init()
	if err := d.adopt(&ch.object, "completion channel", ch); err != nil {
		return nil, err
	}
	return ch, nil
}

func (ch *channel) fire(c *cq) {
	for i := range ch.p.cfg.Hooks {
		if notified := ch.p.cfg.Hooks[i].Notified; notified != nil && notified(c) {
			return
		}
	}
	ch.fired.put(c, &c.object)
}

func (ch *channel) Next(ctx context.Context) (verbs.CQ, error) {
	c, err := ch.fired.next(ctx)
	if err != nil {
		return nil, fmt.Errorf("wait for a notification: %w", err)
	}
	return c, nil
}

func (ch *channel) release(bool) { ch.fired.close() }
