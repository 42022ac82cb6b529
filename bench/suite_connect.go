package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/verbs"
)

// All of a test's connections go to one port. Between two Suites, a data
// connection has this private data, so that another client cannot pass for one.
var dataMark = []byte("iwarp data")

// A connector makes the connections of one end.
type connector interface {
	control(ctx context.Context) (*verbs.Conn, error)
	// data adds a lane to s.
	data(ctx context.Context, s *session) error
}

var controlConfig = verbs.ConnConfig{Receives: 2, MaxMessage: control.MaxMessage}

type dialer struct {
	p       verbs.Provider
	address string
	route   verbs.ResolveConfig
}

func (d dialer) control(ctx context.Context) (*verbs.Conn, error) {
	cfg := controlConfig
	cfg.Resolve, cfg.Params = d.route, verbs.ConnParams{IRD: 1, ORD: 1}
	return verbs.Dial(ctx, d.p, d.address, cfg)
}

func (d dialer) data(ctx context.Context, s *session) error {
	// The control connection has settled which of a name's addresses to use.
	address := s.conn.Endpoint.RemoteAddr().String()
	params := verbs.ConnParams{IRD: s.readDepth(), ORD: s.readDepth(), RNRRetryCount: s.rnrRetries()}
	if !s.ctl.Stock {
		params.PrivateData = dataMark
	}
	for {
		ep, err := d.p.Resolve(ctx, address, d.route)
		if err != nil {
			return err
		}
		l, err := s.newLane(ep)
		if err == nil {
			var peer verbs.Peer
			if peer, err = ep.Connect(ctx, params); err == nil {
				s.keep(l, peer)
				return nil
			}
		}
		err = errors.Join(err, l.close())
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

func (a acceptor) control(ctx context.Context) (*verbs.Conn, error) {
	return verbs.Accept(ctx, a, controlConfig)
}

func (a acceptor) data(ctx context.Context, s *session) error {
	ep, err := a.next(ctx, !s.ctl.Stock)
	if err != nil {
		return err
	}
	l, err := s.newLane(ep)
	if err == nil {
		err = ep.Accept(verbs.ConnParams{RNRRetryCount: s.rnrRetries()}) // with the depths that the client asked for
	}
	if err != nil {
		return errors.Join(err, l.close())
	}
	s.keep(l, ep.Peer())
	return nil
}

// readDepth is the IRD and ORD to ask for. Even a test without Reads wants one,
// for the Read that confirms delivery.
func (s *session) readDepth() int {
	limits := s.conn.Endpoint.Device().Attr().Limits
	switch {
	case s.Outstanding > 0:
		return s.Outstanding
	case s.Test.fetches() || s.Verify:
		return min(limits.MaxIRD, limits.MaxORD)
	}
	return 1
}

// checkDevice refuses what the device cannot do, in the terms of the test.
func (s *session) checkDevice(dev verbs.DeviceAttr) error {
	lim := dev.Limits
	switch {
	case s.Test.atomic() && !dev.Features.Has(verbs.FeatureAtomics):
		return fmt.Errorf("%w: device %s has no atomics", errors.ErrUnsupported, dev.Name)
	case s.SRQ && !dev.Features.Has(verbs.FeatureSRQ):
		return fmt.Errorf("%w: device %s has no shared receive queues (--use-srq)", errors.ErrUnsupported, dev.Name)
	}
	for _, f := range []struct {
		name        string
		want, limit int64
	}{
		{"the size (-s)", int64(s.Size), lim.MaxMessage},
		{"the send depth (-t)", int64(s.TxDepth), int64((lim.MaxQueueDepth - spareRequests) / s.requestsPerMessage())},
		{"the receive depth (-r)", int64(s.RxDepth), int64(lim.MaxQueueDepth &^ 1)},
		{"the inline size (-I)", int64(s.Inline), int64(lim.MaxInline)},
		{"the number of outstanding requests (-o)", int64(s.Outstanding), int64(min(lim.MaxIRD, lim.MaxORD))},
		{"the number of QPs (-q), at these depths,", int64(s.QPs), int64(lim.MaxCQDepth / (s.sendDepth() + s.recvDepth()))},
	} {
		if f.want > f.limit {
			return settingError{fmt.Errorf("%s is %d, but device %s allows %d", f.name, f.want, dev.Name, f.limit)}
		}
	}
	return nil
}
