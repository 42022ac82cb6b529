package perftest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/verbs"
)

// All of a test's connections go to one port. Between two iwarp ends, a data
// connection has this private data, so that another client cannot pass for one.
var dataMark = []byte("iwarp data")

// A connector makes the connections of one end.
type connector interface {
	control(ctx context.Context) (*controlConn, error)
	// data adds a connection to s.
	data(ctx context.Context, s *connSet) error
}

// A controlConn is the connection of the control protocol, with the PD of the test.
type controlConn struct {
	ending
	link     control.Link
	pd       verbs.PD
	mtu      int
	byNumber bool
	close    func() error
}

// retryForEver is the count of receiver-not-ready retries that has no limit.
const retryForEver = 7

var controlConfig = verbs.ConnConfig{
	Receives: 2, MaxMessage: control.MaxMessage, Raw: true, Params: verbs.ConnParams{RNRRetryCount: retryForEver},
}

// A messageLink carries the control protocol in Sends.
type messageLink struct{ *verbs.Conn }

func (l messageLink) Recv(ctx context.Context, _ int) ([]byte, error) { return l.Conn.Recv(ctx) }

func controlOn(conn *verbs.Conn, err error) (*controlConn, error) {
	if err != nil {
		return nil, err
	}
	return &controlConn{ending: conn.Endpoint, link: messageLink{conn}, pd: conn.PD, mtu: control.AnyMTU, close: conn.Close}, nil
}

type dialer struct {
	p       verbs.Provider
	address string
	route   verbs.ResolveConfig
}

func (d *dialer) control(ctx context.Context) (*controlConn, error) {
	cfg := controlConfig
	cfg.Resolve, cfg.Params.IRD, cfg.Params.ORD = d.route, 1, 1
	conn, err := verbs.Dial(ctx, d.p, d.address, cfg)
	if err == nil { // that has settled which of a name's addresses to use
		d.address = conn.Endpoint.RemoteAddr().String()
	}
	return controlOn(conn, err)
}

func (d *dialer) data(ctx context.Context, s *connSet) error {
	params := verbs.ConnParams{IRD: s.readDepth(), ORD: s.readDepth(), RetryCount: s.cfg.Path.Params.RetryCount, RNRRetryCount: s.rnrRetries()}
	if !s.ctl.Stock {
		params.PrivateData = dataMark
	}
	for {
		ep, err := d.p.Resolve(ctx, d.address, d.route)
		if err != nil {
			return err
		}
		dc, err := s.newConn(ep)
		if err == nil {
			var peer verbs.Peer
			if peer, err = ep.Connect(ctx, params); err == nil {
				s.addConnected(dc, peer)
				return nil
			}
		}
		err = errors.Join(err, dc.close())
		// perftest's server starts to listen again only after it has told us to connect.
		if !s.ctl.Stock || !errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

type acceptor struct{ verbs.Listener }

// next returns the first request that has the mark, or that lacks it.
func (a acceptor) next(ctx context.Context, marked bool) (verbs.PassiveEndpoint, error) {
	for {
		ep, err := a.Listener.Next(ctx)
		if err != nil || bytes.HasPrefix(ep.Peer().PrivateData, dataMark) == marked {
			return ep, err
		}
		_ = ep.Reject([]byte("busy with another client")) // its failure is not this test's
		_ = ep.Close()
	}
}

// Next passes over what is left of an earlier client's data connections.
func (a acceptor) Next(ctx context.Context) (verbs.PassiveEndpoint, error) { return a.next(ctx, false) }

func (a acceptor) control(ctx context.Context) (*controlConn, error) {
	return controlOn(verbs.Accept(ctx, a, controlConfig))
}

func (a acceptor) data(ctx context.Context, s *connSet) error {
	ep, err := a.next(ctx, !s.ctl.Stock)
	if err != nil {
		return err
	}
	dc, err := s.newConn(ep)
	if err == nil {
		err = ep.Accept(verbs.ConnParams{RNRRetryCount: s.rnrRetries()}) // with the depths that the client asked for
	}
	if err != nil {
		return errors.Join(err, dc.close())
	}
	s.addConnected(dc, ep.Peer())
	return nil
}

// readDepth is the IRD and ORD to ask for. Even a test without Reads wants one,
// for the Read that confirms delivery.
func (s *connSet) readDepth() int {
	limits := s.attr.Limits
	switch {
	case s.cfg.Outstanding > 0:
		return s.cfg.Outstanding
	case s.cfg.fetches() || s.cfg.Verify:
		return min(limits.MaxIRD, limits.MaxORD)
	}
	return 1
}

// checkDevice refuses what the device cannot do, in the terms of the test.
func (c *Config) checkDevice(dev verbs.DeviceAttr) error {
	lim := dev.Limits
	switch {
	case c.atomic() && !dev.Features.Has(verbs.FeatureAtomics):
		return fmt.Errorf("%w: device %s has no atomics", errors.ErrUnsupported, dev.Name)
	case c.Op == verbs.OpWriteImm && !dev.Features.Has(verbs.FeatureWriteImm):
		return fmt.Errorf("%w: device %s has no Write with immediate (--write_with_imm)", errors.ErrUnsupported, dev.Name)
	case c.Op == verbs.OpSendImm && !dev.Features.Has(verbs.FeatureSendImm):
		return fmt.Errorf("%w: device %s has no Send with immediate (--send_with_imm), which needs RoCE or InfiniBand", errors.ErrUnsupported, dev.Name)
	case c.SRQ && !dev.Features.Has(verbs.FeatureSRQ):
		return fmt.Errorf("%w: device %s has no shared receive queues (--use-srq)", errors.ErrUnsupported, dev.Name)
	}
	for _, f := range []struct {
		name        string
		want, limit int64
	}{
		{"the size (-s)", int64(c.Size), lim.MaxMessage},
		{"the send depth (-t)", int64(c.TxDepth), int64((lim.MaxQueueDepth - spareRequests) / c.requestsPerMessage())},
		{"the receive depth (-r)", int64(c.RxDepth), int64(lim.MaxQueueDepth &^ 1)},
		{"the inline size (-I)", int64(c.Inline), int64(lim.MaxInline)},
		{"the number of outstanding requests (-o)", int64(c.Outstanding), int64(min(lim.MaxIRD, lim.MaxORD))},
		{"the number of QPs (-q), at these depths,", int64(c.QPs), int64(lim.MaxCQDepth / (c.sendDepth() + c.recvDepth()))},
	} {
		if f.want > f.limit {
			return errkind.Invalid(fmt.Errorf("%s is %d, but device %s allows %d", f.name, f.want, dev.Name, f.limit))
		}
	}
	return nil
}
