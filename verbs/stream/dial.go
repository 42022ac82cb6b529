package stream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// A Dialer makes connections to a [Listen]er.
type Dialer struct {
	Provider verbs.Provider
	Config   Config
}

// DialContext connects to a "host:port" address, and returns a [*Conn]. The
// network is "rdma" or, so that it fits where TCP is expected, "tcp", "tcp4" or
// "tcp6". Once the connection is made, ctx does not affect it.
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := d.dial(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	return c, nil
}

var errNoProvider = fmt.Errorf("%w: the Provider is nil; get one from iwarp.Open", verbs.ErrInvalid)

func (d Dialer) dial(ctx context.Context, family, address string) (*Conn, error) {
	cfg := &d.Config
	switch err := cfg.complete(); {
	case err != nil:
		return nil, err
	case d.Provider == nil:
		return nil, errNoProvider
	case family != network && family != "tcp" && family != "tcp4" && family != "tcp6":
		return nil, net.UnknownNetworkError(family)
	}
	ctx, cancel := cfg.handshake(ctx)
	defer cancel()
	ep, err := d.Provider.Resolve(ctx, address, cfg.Resolve)
	if err != nil {
		return nil, err
	}
	if to := ep.RemoteAddr().Addr().Unmap(); family == "tcp4" && !to.Is4() || family == "tcp6" && to.Is4() {
		return nil, errors.Join(fmt.Errorf("%w: %s resolves to %v, which is not of that family", verbs.ErrInvalid, address, to), ep.Close())
	}
	c, err := newConn(ep, cfg)
	if err != nil {
		return nil, err
	}
	if err := c.connect(ctx, ep); err != nil {
		return nil, errors.Join(err, c.release())
	}
	return c, nil
}

func (cfg *Config) handshake(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, cfg.HandshakeTimeout,
		fmt.Errorf("the peer did not finish the handshake within %v: %w", cfg.HandshakeTimeout, context.DeadlineExceeded))
}

// A siw server can leave unread a message that arrives while it accepts, until
// more comes. An empty Write frees it; the wait for one doubles each time.
const (
	nudgeWait = 100 * time.Millisecond
	maxNudges = 5
)

// connect says hello and waits for the server's. On iWARP a server may not send
// first, so this is what lets its program do so.
func (c *Conn) connect(ctx context.Context, ep verbs.ActiveEndpoint) error {
	peer, err := ep.Connect(ctx, c.params(roleClient))
	if err != nil {
		return err
	}
	t, err := parseTerms(peer.PrivateData, roleServer)
	if err != nil {
		return fmt.Errorf("%v: %w", ep.RemoteAddr(), err)
	}
	c.mu.Lock()
	defer c.leave()
	c.begin(t)
	c.out.hello = wanted
	c.transmit()
	for i := 0; i < maxNudges && ep.Device().Attr().Transport == verbs.IWARP; i++ {
		soon, cancel := context.WithTimeout(ctx, nudgeWait<<i)
		err := c.awaitHello(soon)
		if cancel(); err == nil || c.in.ended || ctx.Err() != nil {
			break
		}
		if _, err := c.qp.PostSend([]verbs.SendWR{{ID: idOther, Op: verbs.OpWrite, Flags: verbs.Unsignaled, Remote: t.ring}}); err != nil {
			c.fail(err)
		}
	}
	return c.awaitHello(ctx)
}

// begin notes what the setup has settled.
func (c *Conn) begin(peer terms) {
	c.local, c.remote = tcpAddr(c.ep.LocalAddr()), tcpAddr(c.ep.RemoteAddr())
	c.out.connect(peer)
}

func (c *Conn) awaitHello(ctx context.Context) error {
	for !c.in.hello {
		switch {
		case c.in.ended:
			return c.broken
		case ctx.Err() != nil:
			return context.Cause(ctx)
		}
		c.await(ctx)
	}
	return nil
}
