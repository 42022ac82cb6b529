package verbs

import (
	"context"
	"fmt"

	"github.com/goiwarp/iwarp/internal/ring"
	"github.com/goiwarp/iwarp/verbs/internal/poller"
)

// A Message is what consumed one of a [Conn]'s receives.
type Message struct {
	// Op is OpRecv for a Send, and OpRecvImm for a Write with immediate.
	Op Opcode
	// Data is a copy of a Send's bytes.
	Data []byte
	// Length is the bytes that were sent or written.
	Length uint32
	// Imm is the immediate data of a Write, or of a Send if HasImm is set.
	Imm    uint64
	HasImm bool
	// Invalidated is set when the Send revoked the key InvalidatedKey.
	Invalidated    bool
	InvalidatedKey RKey
}

// An inbox holds the messages that have been polled and that Recv has not
// returned. They gather while a Send looks for an answer behind them.
type inbox struct {
	poller poller.Poller[Completion]
	queue  ring.Queue[Message]
	depth  int // of the receive queue
	posted int
	ended  error // why no more will come

	received, consumed uint64

	sge [1]SGE
	wr  [1]RecvWR
	wc  [1]Completion
}

func (in *inbox) init(c *Conn, depth int) {
	in.poller.CQ, in.poller.Mutex, in.depth = c.RecvCQ, &c.mu, depth
}

// Recv waits for the peer's next Send and returns a copy of it. All messages
// come before any error. After an orderly close, that matches ErrDisconnected.
//
// A message with immediate data has more to tell than bytes. If one is next, Recv fails
// with ErrInvalid and leaves it for RecvMessage.
func (c *Conn) Recv(ctx context.Context) ([]byte, error) {
	m, err := c.receive(ctx, false)
	return m.Data, err
}

// RecvMessage is Recv for any kind of message, and tells all about it.
func (c *Conn) RecvMessage(ctx context.Context) (Message, error) {
	return c.receive(ctx, true)
}

func (c *Conn) receive(ctx context.Context, anyKind bool) (Message, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	in := &c.inbox
	for in.queue.Len() == 0 || c.closing.begun {
		switch {
		case c.closing.begun:
			return Message{}, fmt.Errorf("receive: %w", errConnClosed)
		case in.ended != nil:
			return Message{}, fmt.Errorf("receive: %w", c.explain(in.ended))
		}
		if err := c.awaitReceive(ctx); err != nil {
			return Message{}, err
		}
	}
	m := *in.queue.At(0)
	if m.HasImm && !anyKind {
		return Message{}, fmt.Errorf("receive: %w: the next message has immediate data; call RecvMessage for it", ErrInvalid)
	}
	*in.queue.At(0) = Message{}
	in.queue.Pop()
	in.consumed++
	c.answer()
	return m, nil
}

// awaitReceive returns once this caller or another has acted on a completion of
// RecvCQ. Its only error is that of ctx.
func (c *Conn) awaitReceive(ctx context.Context) error {
	n, err := c.inbox.poller.Wait(ctx, c.inbox.wc[:])
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c.onReceive(n, err)
	c.answer()
	return nil
}

// collect acts on the completions that RecvCQ holds already.
func (c *Conn) collect() {
	for range c.inbox.depth {
		n, err := c.inbox.poller.Poll(c.inbox.wc[:])
		if c.onReceive(n, err); n == 0 {
			return
		}
	}
}

func (c *Conn) onReceive(n int, err error) {
	in, wc := &c.inbox, &c.inbox.wc[0]
	if n > 0 {
		err = wc.Err()
	}
	if in.ended == nil && err != nil {
		in.ended = c.closing.explainEnd(err)
	}
	if n == 0 || in.ended != nil {
		return
	}
	in.posted--
	c.accept(wc)
	// The messages that have completed are still good, so an error waits behind them.
	if err := c.postRecv(wc.ID); err != nil {
		if c.fail(err); in.posted == 0 && in.ended == nil {
			in.ended = c.closing.explainEnd(c.QP.Err())
		}
	}
}

// accept takes a message out of its receive.
func (c *Conn) accept(wc *Completion) {
	in := &c.inbox
	if wc.ID >= uint64(in.depth) {
		in.ended = fmt.Errorf("%w: receive %d is not the Conn's own, so Recv cannot return it", ErrInvalid, wc.ID)
		c.fail(in.ended)
		return
	}
	var data []byte
	if wc.Op == OpRecv {
		data = c.pool.receive(wc.ID).Buf[:wc.Length]
	}
	if kind, count, ok := parseControl(data, c.flow.token); ok && c.flow.on {
		c.onControl(kind, count)
		return
	}
	switch {
	case len(data) > c.cfg.MaxMessage:
		in.ended = fmt.Errorf("%w: the peer sent %d bytes, but MaxMessage is %d", ErrConnectionLost, len(data), c.cfg.MaxMessage)
		c.fail(in.ended)
	case c.closing.begun:
		in.received++
	case in.queue.Len() == in.depth:
		in.ended = fmt.Errorf("%w: the peer sent more than %d messages ahead of Recv", ErrConnectionLost, in.depth)
		c.fail(in.ended)
	default:
		in.received++
		m := in.queue.Push()
		*m = Message{
			Op: wc.Op, Length: wc.Length, Imm: wc.Imm, HasImm: wc.HasImm, Invalidated: wc.Invalidated, InvalidatedKey: wc.InvalidatedKey,
		}
		if wc.Op == OpRecv {
			m.Data = append([]byte{}, data...)
		}
	}
}

func (c *Conn) postRecv(i uint64) error {
	in := &c.inbox
	if in.ended != nil {
		return nil
	}
	in.sge[0] = c.pool.receive(i)
	in.wr[0] = RecvWR{ID: i, SGL: in.sge[:]}
	n, err := c.QP.PostRecv(in.wr[:])
	in.posted += n
	return err
}
