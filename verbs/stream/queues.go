package stream

import (
	"errors"
	"io"

	"github.com/goiwarp/iwarp/verbs"
)

// queues are the verbs objects of a connection. One CQ serves both directions,
// so that a caller has one thing to wait on.
type queues struct {
	ep verbs.Endpoint
	pd verbs.PD
	cq verbs.CQ
	qp verbs.QP
	// shared is open to the peer: the ring, and the sink of the closing Read.
	// private has the messages and the staging buffer.
	shared, private verbs.MR
}

const (
	// slots is how many posts may be in progress. Each is a Write, a Send, or both.
	slots = 12
	// sendDepth covers those, the nudges and the closing Read.
	sendDepth = 2*slots + maxNudges + 1
	sinkLen   = 8
)

// newConn makes a connection's queues and posts its receives. It closes ep if it fails.
func newConn(ep verbs.Endpoint, cfg *Config) (*Conn, error) {
	c := &Conn{cfg: cfg, writeTurn: make(chan struct{}, 1)}
	c.ep, c.flushLater = ep, c.flush
	c.readDeadline.renew()
	c.writeDeadline.renew()
	if err := c.build(); err != nil {
		return nil, errors.Join(err, c.release())
	}
	return c, nil
}

func (c *Conn) build() (err error) {
	dev := c.ep.Device()
	if c.pd, err = dev.AllocPD(); err != nil {
		return err
	}
	// The depth is for queues that a device has rounded up to a power of two.
	if c.cq, err = dev.CreateCQ(verbs.CQConfig{Depth: 128}); err != nil {
		return err
	}
	c.poller.CQ, c.poller.Mutex = c.cq, &c.mu

	// Unlike that of PD.Alloc, Go's memory is safe to touch even as the provider closes.
	window := c.cfg.Window
	memory := make([]byte, window+sinkLen+(receives+slots)*messageLen+window/2)
	shared, private := memory[:window+sinkLen], memory[window+sinkLen:]
	if c.shared, err = c.pd.Register(shared, verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead); err != nil {
		return err
	}
	if c.private, err = c.pd.Register(private, verbs.LocalWrite); err != nil {
		return err
	}
	c.in.init(shared[:window], private[:receives*messageLen])
	private = private[receives*messageLen:]
	c.out.init(private[:slots*messageLen], private[slots*messageLen:])

	if c.qp, err = c.ep.CreateQP(c.pd, verbs.QPConfig{SendCQ: c.cq, SendDepth: sendDepth, RecvDepth: receives}); err != nil {
		return err
	}
	for id := range uint64(receives) {
		if c.recycle(id); c.in.recycled == len(c.in.wrs) {
			c.repost()
		}
	}
	c.repost()
	return c.broken
}

// params are this side's part of the setup. One Read each way is for Close.
func (c *Conn) params(as role) verbs.ConnParams {
	t := terms{window: uint32(c.cfg.Window), ring: c.shared.Remote()}
	return verbs.ConnParams{PrivateData: t.encode(as), IRD: 1, ORD: 1}
}

// release closes all, children first.
func (q *queues) release() (err error) {
	for _, object := range []io.Closer{q.ep, q.cq, q.shared, q.private, q.pd} {
		if object != nil {
			err = errors.Join(err, object.Close())
		}
	}
	return err
}
