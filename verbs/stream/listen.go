package stream

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// slowHandshake is the time after which a handshake must make way for a new
// request, if the backlog is full.
const slowHandshake = time.Second

var errCrowdedOut = errors.New("the backlog is full, and this client has been silent for a second")

// A listener makes connections in the background, as a kernel does, so that Dial
// needs no Accept and no client can hold up another.
type listener struct {
	ln  verbs.Listener
	cfg Config

	ctx     context.Context // ends with the listener; its cause is what Accept returns
	stop    context.CancelCauseFunc
	workers sync.WaitGroup

	places chan struct{} // has a token for each connection that Accept has not returned
	evict  chan struct{} // slow handshakes receive from it
	ready  chan *Conn
}

// Listen takes connections on a "host:port" address, as verbs.Provider.Listen
// does. Accept returns a [*Conn]. A client that fails before then is dropped,
// and is no error there.
func Listen(p verbs.Provider, address string, cfg Config) (net.Listener, error) {
	err := cfg.complete()
	if p == nil {
		err = errNoProvider
	}
	l := &listener{cfg: cfg}
	if err == nil {
		l.ln, err = p.Listen(address, cfg.Listen)
	}
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	l.places, l.evict, l.ready = make(chan struct{}, cfg.Listen.Backlog), make(chan struct{}), make(chan *Conn)
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.workers.Go(l.serve)
	return l, nil
}

func (l *listener) Addr() net.Addr { return tcpAddr(l.ln.Addr()) }

func (l *listener) Accept() (net.Conn, error) {
	if l.ctx.Err() == nil {
		select {
		case c := <-l.ready:
			return c, nil
		case <-l.ctx.Done():
		}
	}
	return nil, &net.OpError{Op: "accept", Net: network, Addr: l.Addr(), Err: context.Cause(l.ctx)}
}

// Close also ends the connections that Accept has not returned.
func (l *listener) Close() error {
	l.stop(net.ErrClosed)
	err := l.ln.Close()
	l.workers.Wait()
	return err
}

func (l *listener) serve() {
	for {
		ep, err := l.ln.Next(l.ctx)
		if err != nil {
			l.stop(err)
			return
		}
		peer, err := parseTerms(ep.Peer().PrivateData, roleClient)
		switch {
		case err != nil:
			l.reject(ep, err)
		case l.awaitPlace():
			l.workers.Go(func() {
				defer func() { <-l.places }()
				l.admit(ep, peer)
			})
		default:
			_ = ep.Close() // the listener is closing, and has nobody to tell
		}
	}
}

func (l *listener) awaitPlace() bool {
	select {
	case l.places <- struct{}{}:
		return true
	default:
	}
	for evict := l.evict; ; evict = nil {
		select {
		case l.places <- struct{}{}:
			return true
		case evict <- struct{}{}:
		case <-l.ctx.Done():
			return false
		}
	}
}

// reject tells the client why, as far as private data has room.
func (l *listener) reject(ep verbs.PassiveEndpoint, why error) {
	text := []byte(why.Error())
	text = text[:min(len(text), ep.Device().Attr().Limits.MaxRejectData)]
	l.dropped(ep, errors.Join(why, ep.Reject(text), ep.Close()))
}

func (l *listener) dropped(ep verbs.Endpoint, why error) {
	if l.ctx.Err() == nil {
		l.cfg.Logger.Warn("dropped a client", "remote", ep.RemoteAddr(), "err", why)
	}
}

// admit makes the connection, and hands it to Accept.
func (l *listener) admit(ep verbs.PassiveEndpoint, peer terms) {
	c, err := newConn(ep, &l.cfg)
	if err != nil {
		l.dropped(ep, err)
		return
	}
	if err = l.greet(c, ep, peer); err == nil {
		select {
		case l.ready <- c:
			return
		case <-l.ctx.Done():
		}
	}
	l.dropped(ep, errors.Join(err, c.release()))
}

// greet accepts, and answers the client's hello.
func (l *listener) greet(c *Conn, ep verbs.PassiveEndpoint, peer terms) error {
	ctx, crowdOut := context.WithCancelCause(l.ctx)
	defer crowdOut(nil)
	ctx, cancel := l.cfg.handshake(ctx)
	defer cancel()
	slow := time.AfterFunc(slowHandshake, func() {
		select {
		case <-l.evict:
			crowdOut(errCrowdedOut)
		case <-ctx.Done():
		}
	})
	defer slow.Stop()

	if err := ep.Accept(c.params(roleServer)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.leave()
	c.begin(peer)
	if err := c.awaitHello(ctx); err != nil {
		return err
	}
	c.out.hello = wanted
	c.transmit()
	c.reap()
	return c.broken
}
