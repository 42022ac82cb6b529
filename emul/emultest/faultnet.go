package emultest

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
)

// A faultyNetwork puts faults on the connections of another network.
type faultyNetwork struct {
	inner          emul.Network
	in             *injector
	dials, accepts atomic.Int64
	byNumber       bool
}

// ByNumber gives the network for the streams of QPs that connect by number. The program
// does not make those, so they do not count as connects.
func (n *faultyNetwork) ByNumber() emul.Network {
	return &faultyNetwork{inner: n.inner, in: n.in, byNumber: true}
}

// Unwrap lets the emulator see whether the addresses are the host's own.
func (n *faultyNetwork) Unwrap() emul.Network { return n.inner }

// refusal counts a connect, and gives the fault that answers it, if any.
func (n *faultyNetwork) refusal(count *atomic.Int64) *trigger {
	if n.byNumber {
		return nil
	}
	nth := count.Add(1)
	if t := n.in.take(RejectConnect, nth-1, nth); t != nil {
		return t
	}
	return n.in.take(IgnoreConnect, nth-1, nth)
}

func (n *faultyNetwork) wrap(c net.Conn) net.Conn {
	if !n.in.has(Cut, Bandwidth) {
		return c
	}
	return newFaultyConn(c, n.in)
}

func (n *faultyNetwork) Dial(ctx context.Context, local, remote netip.AddrPort) (net.Conn, error) {
	if t := n.refusal(&n.dials); t != nil {
		// A stand-in answers, so the real listener hears nothing.
		if !local.Addr().IsValid() {
			local = netip.AddrPortFrom(remote.Addr(), local.Port())
		}
		near, far := newConns(local, remote, 1<<16)
		var wg sync.WaitGroup
		wg.Go(func() { refuse(far, t.Kind) })
		near.release = wg.Wait
		return near, nil
	}
	c, err := n.inner.Dial(ctx, local, remote)
	if err != nil {
		return nil, err
	}
	return n.wrap(c), nil
}

func (n *faultyNetwork) Listen(addr netip.AddrPort) (net.Listener, error) {
	ln, err := n.inner.Listen(addr)
	if err != nil {
		return nil, err
	}
	return &faultyListener{Listener: ln, net: n}, nil
}

type faultyListener struct {
	net.Listener
	net *faultyNetwork

	mu      sync.Mutex
	closed  bool
	refused []net.Conn // at most one for each fault
	wg      sync.WaitGroup
}

func (l *faultyListener) Accept() (net.Conn, error) {
	for {
		c, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		t := l.net.refusal(&l.net.accepts)
		if t == nil {
			return l.net.wrap(c), nil
		}
		l.mu.Lock()
		if l.closed {
			reset(c)
		} else {
			l.refused = append(l.refused, c)
			l.wg.Go(func() { refuse(c, t.Kind) })
		}
		l.mu.Unlock()
	}
}

func (l *faultyListener) Close() error {
	err := l.Listener.Close()
	l.mu.Lock()
	l.closed = true
	for _, c := range l.refused {
		_ = c.Close()
	}
	l.mu.Unlock()
	l.wg.Wait()
	return err
}

// refuse plays a responder that rejects or ignores the Request on c.
func refuse(c net.Conn, kind FaultKind) {
	defer c.Close()
	if kind == IgnoreConnect {
		_, _ = io.Copy(io.Discard, c)
		return
	}
	var b []byte
	req, n, err := mpa.ParseFrame(b)
	for errors.Is(err, io.ErrUnexpectedEOF) {
		more := make([]byte, n-len(b))
		if _, err := io.ReadFull(c, more); err != nil {
			return
		}
		b = append(b, more...)
		req, n, err = mpa.ParseFrame(b)
	}
	var reply mpa.Frame
	switch offer := (mpa.Offer{Revision: 2}); {
	case err != nil:
		return
	case req.Revision == ib.Revision:
		reply = mpa.Frame{Reply: true, Revision: ib.Revision, PrivateData: (&ib.Setup{Purpose: ib.Connect}).Append(nil, nil)}
	case offer.CheckRequest(&req) != nil:
		return
	default:
		reply, _ = offer.Reply(&req, nil)
	}
	reply.Reject = true
	if b, err = reply.Append(nil); err == nil {
		_, _ = c.Write(b)
	}
}
