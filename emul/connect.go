package emul

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

// redialPause spaces the attempts of Config.RefusedWait.
const redialPause = 2 * time.Millisecond

type active struct {
	endpoint
	cfg verbs.ResolveConfig
}

// Resolve finds the local address, and so the device, for a peer's "host:port".
func (p *Provider) Resolve(ctx context.Context, address string, cfg verbs.ResolveConfig) (verbs.ActiveEndpoint, error) {
	e, err := p.resolve(ctx, address, cfg)
	if err != nil {
		return nil, fmt.Errorf("resolve %q: %w", address, err)
	}
	return e, nil
}

func (p *Provider) resolve(ctx context.Context, address string, cfg verbs.ResolveConfig) (*active, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	want, err := p.ownDevice(cfg.Device)
	if err != nil {
		return nil, err
	}
	source := cfg.Source.Addr().Unmap()
	cfg.Source = netip.AddrPortFrom(source, cfg.Source.Port())
	remote, err := lookUp(ctx, address, source)
	switch addr := remote.Addr(); {
	case err != nil:
		return nil, err
	case remote.Port() == 0:
		return nil, check.Invalid("cannot connect to port 0")
	case source.Is6() && (!addr.IsValid() || addr.IsUnspecified()):
		remote = netip.AddrPortFrom(netip.IPv6Loopback(), remote.Port())
	case !addr.IsValid() || addr.IsUnspecified(): // this host, as for net.Dial
		remote = netip.AddrPortFrom(loopback4, remote.Port())
	}
	local, err := p.route(source, remote)
	if err != nil {
		return nil, err
	}
	d := p.deviceFor(local)
	switch {
	case d == nil:
		return nil, fmt.Errorf("%w: no device has the local address %v", syscall.ENODEV, local)
	case want != nil && want != d:
		return nil, check.Invalid("the route from %v uses device %s, not %s; set Source", local, d.attr.Name, want.attr.Name)
	}
	d.learn(local)
	e := &active{cfg: cfg}
	e.init(d, netip.AddrPortFrom(local, cfg.Source.Port()), remote)
	return e, d.adopt(&e.object, "endpoint", e)
}

func (e *active) Connect(ctx context.Context, params verbs.ConnParams) (verbs.Peer, error) {
	var connect func(context.Context) (verbs.Peer, error)
	q, err := e.claim(func(q *qp) (err error) {
		switch err = check.Connect(check.Setup(&e.dev.attr, q.cfg.Type), &params); {
		case err != nil:
		case q.fabric == nil:
			connect, err = e.planIWARP(q, params)
		default:
			connect = e.planFabric(q, params)
		}
		return err
	})
	if err != nil {
		return verbs.Peer{}, fmt.Errorf("connect to %v: %w", e.remote, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer e.connecting.Store(nil)
	if e.connecting.Store(&cancel); e.life.Err() != nil {
		cancel()
	}
	peer, err := connect(ctx)
	if err == nil {
		return peer, nil
	}
	switch {
	case e.closed.Load() || q.closed.Load():
		err = fmt.Errorf("the endpoint is %w", verbs.ErrClosed)
	case e.life.Err() != nil:
		err = context.Cause(e.life)
	}
	err = fmt.Errorf("connect to %v: %w", e.remote, err)
	q.log(slog.LevelWarn, "connect failed", "err", err)
	e.finish(err)
	return verbs.Peer{}, err
}

// fits refuses private data that leaves no room for the enhanced word.
func fits(f mpa.Frame) error {
	if _, err := f.Append(nil); err != nil {
		return check.Invalid("%v", err)
	}
	return nil
}

// errHungUp is a peer that closed without a byte of Reply.
var errHungUp = fmt.Errorf("%w: the peer hung up on the MPA Request, so it may not speak iWARP (%w)", verbs.ErrProtocol, syscall.ECONNRESET)

// ask opens a connection, sends a Request and reads the Reply.
func (e *active) ask(ctx context.Context, request mpa.Frame) (*link.Transport, mpa.Frame, error) {
	limit := e.p.cfg.HandshakeTimeout
	conn, err := e.dial(ctx)
	if err != nil {
		return nil, mpa.Frame{}, err
	}
	t, err := e.p.links.NewTransport(conn, e.cfg.TOS, true)
	if err != nil {
		return nil, mpa.Frame{}, err
	}
	_ = conn.SetDeadline(time.Now().Add(limit)) // the write will find any fault
	stop := context.AfterFunc(ctx, func() { link.Interrupt(conn) })
	var reply mpa.Frame
	var got bool
	if err = t.WriteFrame(&request); err == nil {
		reply, got, err = t.ReadFrame()
	}
	switch {
	case !stop():
		err = context.Cause(ctx)
	case err == nil:
		if err = ibconn.Mismatch(&reply, e.p.cfg.Fabric); err == nil {
			return t, reply, nil
		}
	case errors.Is(err, mpa.ErrFrame):
		err = fmt.Errorf("%w: the peer does not speak iWARP: %w", verbs.ErrProtocol, err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("the peer's host took the connection, but no MPA Reply came within %v: its program may be stopped, "+
			"slow to accept, or waiting for another protocol (%w)", limit, syscall.ETIMEDOUT)
	case got:
		err = fmt.Errorf("%w: the peer hung up within its MPA Reply (%w)", verbs.ErrProtocol, syscall.ECONNRESET)
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) || errors.Is(err, io.ErrClosedPipe):
		err = errHungUp
	}
	t.Drop(false)
	return nil, mpa.Frame{}, err
}

func (e *active) dial(ctx context.Context) (net.Conn, error) {
	cfg := &e.p.cfg
	for start := time.Now(); ; time.Sleep(redialPause) {
		attempt, cancel := context.WithTimeout(ctx, cfg.HandshakeTimeout)
		conn, err := e.p.network.Dial(attempt, e.cfg.Source, e.remote)
		cancel()
		switch {
		case err == nil:
			return conn, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded):
			if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
				return nil, context.DeadlineExceeded // the socket's timer beat the context's
			}
			return nil, fmt.Errorf("the host did not answer within %v: %w", cfg.HandshakeTimeout, syscall.ETIMEDOUT)
		case !errors.Is(err, syscall.ECONNREFUSED):
			return nil, err
		case time.Since(start) >= cfg.RefusedWait:
			return nil, fmt.Errorf("nobody is listening: %w", syscall.ECONNREFUSED)
		}
	}
}
