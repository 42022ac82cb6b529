package ibconn

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/ib"
)

// A route is the way from one local address to the port of a QP number.
type route struct {
	stream  *stream // nil while it is being dialed
	waiters []*QP
	slow    bool // unreliable messages wait for it no longer
}

type routeKey struct {
	local  netip.Addr
	remote netip.AddrPort
}

// routeTo finds a route, or starts to dial it.
func (d *Device) routeTo(path *Path, n ib.QPN) (*route, error) {
	key := routeKey{hostOf(path.Source), netip.AddrPortFrom(hostOf(path.Dest), portOf(n))}
	if r := d.routes[key]; r != nil {
		return r, nil
	}
	switch remote := key.remote.Addr(); {
	case n < FirstRoutedQPN || n == ib.MulticastQPN:
		return nil, errors.New("there is no such QP: the emulator gives no such number to a QP that connects by number")
	case !remote.IsGlobalUnicast() && !remote.IsLoopback():
		return nil, errors.New("no port can have the peer's GID")
	case key.local.IsLoopback() && !remote.IsLoopback() && !d.has(path.Dest):
		return nil, errors.New("this side's GID is a loopback address, and the peer's is not; " + addressRemedy)
	case key.local.Is4() != remote.Is4():
		return nil, errors.New("one GID is IPv4 and the other IPv6")
	case d.life.Err() != nil:
		return nil, d.life.Err()
	}
	r := new(route)
	d.routes[key] = r
	d.cfg.Host.Go(func() { d.open(key, r) })
	return r, nil
}

const addressRemedy = "between two hosts, give each its own address with --emul-address (IWARP_EMUL_ADDRESS)"

// open dials a route, and tells the QPs that wait for it.
func (d *Device) open(key routeKey, r *route) {
	ctx, cancel := context.WithTimeout(d.life, d.cfg.HandshakeTimeout)
	defer cancel()
	start := d.now()
	slow := time.AfterFunc(stallLimit, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		r.slow = true
		r.tell(func(q *QP) { q.resume() })
	})
	defer slow.Stop()
	for {
		peer, err := d.dial(ctx, key)
		d.mu.Lock()
		if r.stream = d.peers[peer]; err != nil {
			delete(d.routes, key)
			err = d.explainDial(key, err)
			r.tell(func(q *QP) { q.unreachable(err, d.now()-start) })
		} else if r.stream != nil {
			r.stream.routes, r.stream.used = append(r.stream.routes, key), true
			r.tell(func(q *QP) { q.resume() })
		}
		done := err != nil || r.stream != nil
		if d.mu.Unlock(); done {
			return
		}
		time.Sleep(time.Millisecond) // the stream that the peer chose has yet to start here
	}
}

// tell calls f for the QPs that still wait for the route.
func (r *route) tell(f func(*QP)) {
	waiters := r.waiters
	r.waiters = nil
	for _, q := range waiters {
		if q.awaited == r {
			q.awaited = nil
			f(q)
		}
	}
}

func (r *route) await(q *QP) {
	if q.awaited != r {
		q.awaited, r.waiters = r, append(r.waiters, q)
	}
}

func (d *Device) explainDial(key routeKey, err error) error {
	switch {
	case link.OutOfDescriptors(err):
		return fmt.Errorf("this process has run out of file descriptors (ulimit -n): %w", err)
	case errors.Is(err, syscall.ECONNREFUSED):
		err = fmt.Errorf("nothing listens at %v, so the peer has gone, or its GID or QP number is wrong", key.remote)
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("no emulated device answered at %v within %v", key.remote, d.cfg.HandshakeTimeout)
	default:
		err = fmt.Errorf("no emulated device is at %v: %w", key.remote, err)
	}
	if key.remote.Addr().IsLoopback() {
		return fmt.Errorf("%w; its address means this host, so %s", err, addressRemedy)
	}
	return err
}
