package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// finalWait is how long Close waits to send its count when it has nothing to
// learn itself. Only a send queue that is stuck takes that long.
const finalWait = time.Second

type closing struct {
	begun, peerBegun bool
	// due is the number, among all messages to the peer, of the last that Send or
	// Do took. Those up to confirmed are known to have been delivered.
	due, confirmed uint64
	outcome        error
}

func (cl *closing) confirm(n uint64) { cl.confirmed = max(cl.confirmed, n) }
func (cl *closing) settled() bool    { return cl.confirmed >= cl.due }

var errPeerClosed = fmt.Errorf("%w: the peer has closed", ErrDisconnected)

// explainEnd gives the cause for which no more messages come. All that the peer sent
// came before its final message, so a reset after that has lost nothing. A device
// sends one if our answer to a marker reaches it while it closes.
func (cl *closing) explainEnd(err error) error {
	if _, refused := errors.AsType[*TerminateError](err); cl.peerBegun && !refused && errors.Is(err, ErrConnectionLost) {
		return errPeerClosed
	}
	return err
}

// Close disconnects and releases all that the connection owns.
//
// It returns nil only if every message that Send or Do took has been delivered,
// which means placed in a receive of the peer. The peer's program need not call
// anything for that. Close waits up to CloseTimeout to learn it, and otherwise
// returns an error that matches [ErrUndelivered]. Without flow control, or
// without Reads, it can learn only what [Endpoint.Shutdown] does.
func (c *Conn) Close() error {
	c.closeTurn <- struct{}{}
	defer c.closeTurn.leave()
	c.mu.Lock()
	if !c.closing.begun {
		c.closing.begun = true
		err := c.finish()
		if err != nil {
			c.closing.outcome = fmt.Errorf("close: %w", undelivered(err))
		}
		if err != nil || c.closing.peerBegun {
			c.disconnect()
		}
	}
	outcome := c.closing.outcome
	c.mu.Unlock()
	return errors.Join(outcome, c.release())
}

// disconnect does not wait, and keeps Provider.Close from reporting the same loss
// again, or that of a final message which the peer no longer wanted.
func (c *Conn) disconnect() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = c.Endpoint.Shutdown(ended)
}

func undelivered(cause error) error {
	if errors.Is(cause, ErrUndelivered) {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrUndelivered, cause)
}

// finish tells the peer what was received, and returns why delivery is in doubt.
func (c *Conn) finish() error {
	cl := &c.closing
	ctx, cancel := context.WithTimeoutCause(context.Background(), c.cfg.CloseTimeout,
		fmt.Errorf("the peer did not confirm within %v: %w", c.cfg.CloseTimeout, context.DeadlineExceeded))
	defer cancel()
	if !c.flow.on {
		return c.shutdown(ctx)
	}
	if c.collect(); cl.settled() || cl.peerBegun {
		ctx, cancel = context.WithTimeout(ctx, finalWait)
		defer cancel()
	}
	var err error
	if c.QP.Err() == nil && (c.inbox.received > 0 || !cl.settled() || c.flow.awaitsAnswer()) {
		err = c.sendFinal(ctx)
	}
	if !cl.settled() && c.QP.Err() != nil {
		c.findFinal(ctx)
	}
	switch {
	case cl.settled():
		return nil
	case cl.peerBegun:
		return fmt.Errorf("the peer closed without %d of the messages", cl.due-cl.confirmed)
	case err == nil && c.QP.Err() == nil:
		return c.shutdown(ctx)
	}
	return c.explain(cmp.Or(c.QP.Err(), err))
}

// findFinal looks for the peer's count among the receives of a connection that has ended.
func (c *Conn) findFinal(ctx context.Context) {
	c.mu.Unlock()
	err := c.QP.Drain(ctx) // it fails if the QP was closed, and then no flush is to come
	c.mu.Lock()
	for c.collect(); err == nil && !c.closing.peerBegun && c.inbox.ended == nil; {
		err = c.awaitReceive(ctx)
	}
}

// sendFinal posts the final message and, if that can prove anything, a Read
// behind it. It waits for them to complete.
func (c *Conn) sendFinal(ctx context.Context) error {
	wrs := []SendWR{c.control(controlFinal, c.inbox.received)}
	probe := c.flow.peer.probe
	if !c.closing.settled() && !c.closing.peerBegun && probe != (Remote{}) && c.Endpoint.Info().ORD > 0 {
		// siw can refuse an empty Read.
		wrs = append(wrs, SendWR{ID: c.sends.id(ownRead), Op: OpRead, SGL: c.pool.sink(), Remote: probe})
	}
	for len(wrs) > 0 || c.sends.pending > 0 {
		if len(wrs) > 0 {
			err := c.sends.post(wrs[0])
			if err == nil {
				wrs = wrs[1:]
				continue
			}
			if !errors.Is(err, ErrQueueFull) {
				return err
			}
		}
		if err := c.sends.advance(ctx); err != nil {
			return err
		}
	}
	return nil
}

// shutdown leaves it to the transport to show that the messages have arrived.
func (c *Conn) shutdown(ctx context.Context) error {
	if c.closing.settled() {
		return nil
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	return c.Endpoint.Shutdown(ctx)
}

func (c *Conn) release() error {
	errs := []error{c.Endpoint.Close()}
	for _, cq := range []CQ{c.SendCQ, c.RecvCQ} {
		if cq != nil {
			errs = append(errs, cq.Close())
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A call that was just woken must not look into the buffers.
	c.inbox.ended = errConnClosed
	errs = append(errs, c.pool.close(), c.regions.close())
	if c.PD != nil {
		errs = append(errs, c.PD.Close())
	}
	return errors.Join(errs...)
}
