package verbs

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// ConnConfig configures [Dial] and [Accept].
type ConnConfig struct {
	// Receives is how many messages may arrive before Recv is called; one more
	// ends the connection. Zero means 16.
	Receives int
	// MaxMessage is the longest message for Send and Recv. Zero means 4096.
	MaxMessage int
	Params     ConnParams
	Resolve    ResolveConfig // for Dial
}

// A Conn is a connection with its own PD, CQs and QP, and with receives
// posted: the short path to a working program. Its blocking calls run one
// request at a time. To keep many in flight, post to QP and poll SendCQ, and
// collect those completions before the next Send or Do.
type Conn struct {
	Endpoint Endpoint
	Peer     Peer
	PD       PD
	SendCQ   CQ
	RecvCQ   CQ
	QP       QP

	size       int
	pool       MR // the Send buffer, then one buffer for each receive
	send, recv side

	mu      sync.Mutex
	regions []MR
}

// A side is the scratch space of one queue. Its turn is a channel and not a
// mutex so that waiting for it ends with the context.
type side struct {
	turn chan struct{}
	sge  [1]SGE
	swr  [1]SendWR
	rwr  [1]RecvWR
	wc   [1]Completion
}

func (s *side) enter(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *side) leave() { <-s.turn }

// Dial connects to a "host:port" address.
func Dial(ctx context.Context, p Provider, address string, cfg ConnConfig) (*Conn, error) {
	ep, err := p.Resolve(ctx, address, cfg.Resolve)
	if err != nil {
		return nil, err
	}
	return newConn(ep, cfg, func() (Peer, error) { return ep.Connect(ctx, cfg.Params) })
}

// Accept waits for the listener's next request and accepts it.
func Accept(ctx context.Context, ln Listener, cfg ConnConfig) (*Conn, error) {
	ep, err := ln.Next(ctx)
	if err != nil {
		return nil, err
	}
	return newConn(ep, cfg, func() (Peer, error) { return ep.Peer(), ep.Accept(cfg.Params) })
}

func newConn(ep Endpoint, cfg ConnConfig, establish func() (Peer, error)) (*Conn, error) {
	c := &Conn{Endpoint: ep}
	c.send.turn, c.recv.turn = make(chan struct{}, 1), make(chan struct{}, 1)
	err := c.build(cfg)
	if err == nil {
		c.Peer, err = establish()
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Conn) build(cfg ConnConfig) (err error) {
	if cfg.Receives == 0 {
		cfg.Receives = 16
	}
	if cfg.MaxMessage == 0 {
		cfg.MaxMessage = 4096
	}
	const maxPool = 1 << 30
	if cfg.Receives < 0 || cfg.MaxMessage < 0 || cfg.Receives >= maxPool/cfg.MaxMessage {
		return fmt.Errorf("%w: %d receives of %d bytes: both must be positive, and need under 1 GiB",
			ErrInvalid, cfg.Receives, cfg.MaxMessage)
	}
	c.size = cfg.MaxMessage
	dev := c.Endpoint.Device()
	if c.PD, err = dev.AllocPD(); err != nil {
		return err
	}
	if c.SendCQ, err = dev.CreateCQ(CQConfig{Depth: DefaultQueueDepth}); err != nil {
		return err
	}
	if c.RecvCQ, err = dev.CreateCQ(CQConfig{Depth: cfg.Receives}); err != nil {
		return err
	}
	if c.pool, err = c.Alloc((1+cfg.Receives)*c.size, LocalWrite); err != nil {
		return err
	}
	c.QP, err = c.Endpoint.CreateQP(c.PD, QPConfig{SendCQ: c.SendCQ, RecvCQ: c.RecvCQ, RecvDepth: cfg.Receives})
	for i := 1; i <= cfg.Receives && err == nil; i++ {
		err = c.postRecv(uint64(i))
	}
	return err
}

func (c *Conn) buffer(i uint64) []byte {
	return c.pool.Bytes()[int(i)*c.size:][:c.size]
}

func (c *Conn) postRecv(i uint64) error {
	c.recv.sge[0] = SGE{Buf: c.buffer(i), LKey: c.pool.LKey()}
	c.recv.rwr[0] = RecvWR{ID: i, SGL: c.recv.sge[:]}
	_, err := c.QP.PostRecv(c.recv.rwr[:])
	return err
}

// Alloc is PD.Alloc for a region that is closed with the connection.
func (c *Conn) Alloc(size int, access Access) (MR, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	mr, err := c.PD.Alloc(size, access)
	if err == nil {
		c.regions = append(c.regions, mr)
	}
	return mr, err
}

// Send sends a copy of msg, and waits as Do does.
func (c *Conn) Send(ctx context.Context, msg []byte) error {
	if len(msg) > c.size {
		return fmt.Errorf("send: %w: %d bytes, but MaxMessage is %d", ErrInvalid, len(msg), c.size)
	}
	if err := c.send.enter(ctx); err != nil {
		return err
	}
	defer c.send.leave()
	// Once the QP has ended, Close may have freed the buffer.
	if err := c.QP.Err(); err != nil {
		return fmt.Errorf("send: %w", err)
	}
	buf := c.buffer(0)[:len(msg)]
	copy(buf, msg)
	c.send.sge[0] = SGE{Buf: buf, LKey: c.pool.LKey()}
	return c.run(ctx, SendWR{SGL: c.send.sge[:]})
}

// Do posts one request, signaled whatever its flags say, and waits for its
// completion. If ctx ends first the connection ends too, since that is the only
// way to take a buffer back from a device.
func (c *Conn) Do(ctx context.Context, wr SendWR) error {
	if err := c.send.enter(ctx); err != nil {
		return err
	}
	defer c.send.leave()
	return c.run(ctx, wr)
}

func (c *Conn) run(ctx context.Context, wr SendWR) error {
	wr.Flags &^= Unsignaled
	c.send.swr[0] = wr
	if _, err := c.QP.PostSend(c.send.swr[:]); err != nil {
		return err
	}
	if _, err := c.SendCQ.Wait(ctx, c.send.wc[:]); err != nil {
		if ctx.Err() != nil && c.QP.Drain(context.WithoutCancel(ctx)) == nil {
			_, _ = c.SendCQ.Poll(c.send.wc[:]) // so that no later call takes this completion for its own
		}
		return err
	}
	return c.send.wc[0].Err()
}

// Recv waits for the peer's next Send and returns a copy of it. After an
// orderly close, the error matches ErrDisconnected.
func (c *Conn) Recv(ctx context.Context) ([]byte, error) {
	if err := c.recv.enter(ctx); err != nil {
		return nil, err
	}
	defer c.recv.leave()
	if _, err := c.RecvCQ.Wait(ctx, c.recv.wc[:]); err != nil {
		return nil, err
	}
	wc := &c.recv.wc[0]
	msg := []byte{}
	if wc.Status == StatusOK && wc.Op == OpRecv {
		msg = append(msg, c.buffer(wc.ID)[:wc.Length]...)
	}
	// A flushed receive goes back too, so that every later call has one to fail on.
	posted := c.postRecv(wc.ID)
	if err := wc.Err(); err != nil {
		return nil, fmt.Errorf("receive: %w", err)
	}
	return msg, posted
}

// Close disconnects and releases all that the connection owns.
func (c *Conn) Close() error {
	errs := []error{c.Endpoint.Close()}
	for _, cq := range []CQ{c.SendCQ, c.RecvCQ} {
		if cq != nil {
			errs = append(errs, cq.Close())
		}
	}
	// The calls that were just woken may still be using the buffers.
	for _, s := range []*side{&c.send, &c.recv} {
		s.turn <- struct{}{}
		defer s.leave()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, mr := range c.regions {
		errs = append(errs, mr.Close())
	}
	c.regions = nil
	if c.PD != nil {
		errs = append(errs, c.PD.Close())
	}
	return errors.Join(errs...)
}
