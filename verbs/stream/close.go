package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// closeWait is how long Close itself waits for the peer's device.
const closeWait = time.Second

// Close closes both directions, and wakes blocked calls with net.ErrClosed.
//
// It waits one round trip, until the peer's device has all that was written. The
// peer's program need not call anything for that. If that takes over a second,
// Close returns nil and the connection lingers, as a TCP one does. If the
// connection has failed with bytes that the peer may lack, the error matches
// verbs.ErrUndelivered.
func (c *Conn) Close() error {
	if c.closed.Swap(true) {
		return c.opError("close", net.ErrClosed)
	}
	c.readDeadline.stop()
	c.writeDeadline.stop()
	wait := min(closeWait, c.cfg.Linger)
	done, err := c.deliver(wait)
	if !done && c.cfg.Linger > wait {
		go c.linger(c.cfg.Linger - wait)
		return nil
	}
	c.disconnect()
	return c.opError("close", errors.Join(err, c.release()))
}

// disconnect does not wait, and keeps Provider.Close from judging delivery again.
// That would count bytes that a peer which had closed no longer wanted.
func (c *Conn) disconnect() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = c.ep.Shutdown(ended)
}

func (c *Conn) linger(d time.Duration) {
	_, err := c.deliver(d)
	if err == nil {
		c.disconnect()
	}
	if err = errors.Join(err, c.release()); err != nil {
		c.cfg.Logger.Warn("a closed stream gave up", "remote", c.remote, "err", err)
	}
}

// deliver sends the close and waits up to d for the outcome. If that is not
// known by then, done is false.
func (c *Conn) deliver(d time.Duration) (done bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	r, s := &c.in, &c.out
	s.close = max(s.close, wanted)
	c.transmit()
	// After a failure, the peer's close may still be among the last messages.
	for ctx.Err() == nil && !r.ended && (c.broken != nil || s.close != sent || s.pending() > 0 || s.reading && !r.closed) {
		c.await(ctx)
	}
	if ctx.Err() == nil && c.broken == nil && !s.confirmed && !r.closed { // the connection allows no Read
		c.mu.Unlock()
		err = c.ep.Shutdown(ctx)
		c.mu.Lock()
		s.confirmed = err == nil
	}
	// A peer that has closed wants no more, whether or not it had all.
	if s.confirmed || r.closed {
		return true, nil
	}
	done = ctx.Err() == nil
	if s.bytes.Returned() == s.bytes.Sent { // only the close is in doubt
		return done || s.close == sent && s.pending() == 0, nil
	}
	if !done {
		err = fmt.Errorf("the peer did not confirm within %v", c.cfg.Linger)
	}
	if err = cmp.Or(c.broken, err); !errors.Is(err, verbs.ErrUndelivered) {
		err = fmt.Errorf("%w: %w", verbs.ErrUndelivered, err)
	}
	return done, err
}
