package verbs

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// ConnConfig configures [Dial] and [Accept].
type ConnConfig struct {
	// Receives is how many messages the peer can always send ahead of Recv. A
	// peer that is a Conn waits once it is at most twice that far ahead. Any other
	// must keep within it, or the connection can end. Zero means 16.
	Receives int
	// MaxMessage is the longest message for Send and Recv. Zero means 4096.
	MaxMessage int
	// Raw puts exactly the program's bytes on the wire. Nothing is added to the
	// private data, and so neither direction has flow control.
	Raw bool
	// CloseTimeout is how long Close waits to learn that messages have been
	// delivered. Zero means 10 seconds.
	CloseTimeout time.Duration
	// Params are the terms of the connection. Unless Raw is set, flow control
	// takes 32 bytes of the device's limit on private data.
	Params  ConnParams
	Resolve ResolveConfig // for Dial
}

// A Conn is a connection with its own PD, CQs and QP, and with receives
// posted: the short path to a working program. Between two Conns, Send waits
// until the peer has room.
//
// Send and Do run one request at a time. To keep many in flight, post to QP and
// poll SendCQ, and collect those completions before the next Send or Do. Sends
// that are posted in that way wait for nothing: until the peer has received them,
// keep all messages within its Receives.
type Conn struct {
	Endpoint Endpoint
	Peer     Peer
	PD       PD
	SendCQ   CQ // it shows only the program's completions
	RecvCQ   CQ // Recv polls it
	QP       QP

	cfg ConnConfig
	// A message waits for room under the first, so that other requests can pass it.
	messageTurn, requestTurn, closeTurn turn

	mu      sync.Mutex
	pool    pool
	regions regionSet
	sends   sendCQ
	inbox   inbox
	flow    flow
	closing closing
	failure error // why the Conn itself ended the connection
	// abandoned is set once a Do has left without its completion.
	abandoned bool

	sge [1]SGE // of Send
	wrs [2]SendWR
	wc  [1]Completion // of the holder of requestTurn
}

// A turn is a lock whose wait ends with a context.
type turn chan struct{}

func (t turn) enter(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turn) leave() { <-t }

var errConnClosed = fmt.Errorf("the connection is %w", ErrClosed)

// Alloc is PD.Alloc for a region that is closed with the connection, unless the
// program closes it first.
func (c *Conn) Alloc(size int, access Access) (MR, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	mr, err := c.PD.Alloc(size, access)
	if err == nil {
		c.regions.add(mr)
	}
	return mr, err
}

// Send sends a copy of msg. It waits until the peer has room, and then as Do
// does. [Conn.Close] tells whether the message was delivered.
func (c *Conn) Send(ctx context.Context, msg []byte) error {
	if len(msg) > c.cfg.MaxMessage {
		return fmt.Errorf("send: %w: %d bytes, but MaxMessage is %d", ErrInvalid, len(msg), c.cfg.MaxMessage)
	}
	if err := c.awaitRoom(ctx, int64(len(msg))); err != nil {
		return err
	}
	defer c.messageTurn.leave()
	if err := c.enter(ctx); err != nil {
		return err
	}
	defer c.leave()
	// Once the QP has ended, the provider's Close may have freed the buffer.
	if err := c.QP.Err(); err != nil {
		return fmt.Errorf("send: %w", c.explain(err))
	}
	c.sge[0] = c.pool.message(msg)
	return c.run(ctx, SendWR{SGL: c.sge[:]})
}

// Do posts one request, signaled whatever its flags say, and waits for its
// completion. One that consumes a receive first waits until the peer has room.
//
// If ctx ends before the request is posted, nothing is sent. If it ends later
// the connection ends too, since that is the only way to take a buffer back
// from a device.
func (c *Conn) Do(ctx context.Context, wr SendWR) error {
	if consumesReceive(wr.Op) {
		var length int64
		for i := 0; i < len(wr.SGL) && wr.Op != OpWriteImm; i++ {
			length += int64(len(wr.SGL[i].Buf))
		}
		if err := c.awaitRoom(ctx, length); err != nil {
			return err
		}
		defer c.messageTurn.leave()
	}
	if err := c.enter(ctx); err != nil {
		return err
	}
	defer c.leave()
	return c.run(ctx, wr)
}

// These two repeat the table of package check, which imports this one.

func hasResponse(op Opcode) bool {
	return op == OpRead || op == OpFetchAdd || op == OpCmpSwap || op == OpMaskedFetchAdd || op == OpMaskedCmpSwap
}

func consumesReceive(op Opcode) bool {
	return op == OpSend || op == OpSendInvalidate || op == OpWriteImm || op == OpSendImm
}

// enter takes requestTurn and the lock, if a request may still be posted.
func (c *Conn) enter(ctx context.Context) error {
	if err := c.requestTurn.enter(ctx); err != nil {
		return err
	}
	c.mu.Lock()
	err := context.Cause(ctx)
	if err == nil && c.closing.begun {
		err = fmt.Errorf("send: %w", errConnClosed)
	}
	if err != nil {
		c.leave()
	}
	return err
}

func (c *Conn) leave() {
	c.mu.Unlock()
	c.requestTurn.leave()
}

func (c *Conn) run(ctx context.Context, wr SendWR) error {
	if c.abandoned {
		return &CompletionError{ID: wr.ID, Status: StatusFlushed, Cause: c.QP.Err()}
	}
	wr.Flags &^= Unsignaled
	if err := c.post(wr); err != nil {
		return err
	}
	due := c.closing.due
	if consumesReceive(wr.Op) {
		c.closing.due = c.sends.messages + 1 // already, for a Close that comes during the wait
	}
	_, err := c.sends.wait(ctx, c.wc[:])
	if err == nil {
		err = c.wc[0].Err()
	} else if ctx.Err() != nil {
		c.abandon()
	}
	switch {
	case err != nil:
		c.closing.due = due
	case hasResponse(wr.Op):
		c.closing.confirm(due) // the peer answered after it had placed all before
	}
	return err
}

// abandon takes the buffers of a request back from the device.
func (c *Conn) abandon() {
	c.abandoned = true
	c.mu.Unlock()
	err := c.QP.Drain(context.Background())
	c.mu.Lock()
	if err == nil {
		_, _ = c.sends.poll(c.wc[:]) // so that the program does not find this completion
	}
}

// fail ends the connection for a cause that the device does not know.
func (c *Conn) fail(cause error) {
	if c.failure == nil && c.QP.Err() == nil {
		c.failure = cause
	}
	_ = c.Endpoint.Disconnect() // it fails only on an endpoint that is closed
}

// explain gives the Conn's own cause, if it has one, for the end of the connection.
func (c *Conn) explain(err error) error {
	if c.failure != nil {
		return c.failure
	}
	return err
}
