package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

const everything = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead

// sizes has every amount of padding at each end of the range, and where a
// message outgrows one FPDU at either MTU.
func sizes(huge bool) []int {
	var all []int
	for _, span := range [][2]int{{0, 9}, {1420, 1432}, {65440, 65452}} {
		for n := span[0]; n < span[1]; n++ {
			all = append(all, n)
		}
	}
	all = append(all, 64, 511, 2849, 4096, 32769, 64768, 65536, 1<<20+1)
	if huge {
		all = append(all, 8<<20)
	}
	return all
}

// thorough reports whether a pair gets the slowest cases. A short run keeps them
// for the emulator's default transport against the device.
func thorough(client, server stack) bool {
	return !testing.Short() || client.name == onEmulator.name || server.name == onEmulator.name
}

// A link is a connection with one large region and one CQ at each end.
type link struct {
	t   *testing.T
	ctx context.Context
	qp  verbs.QP
	cq  verbs.CQ
	mr  verbs.MR
}

func newLinks(t *testing.T, client, server stack, size, depth int) (c, s *link) {
	t.Helper()
	build := func(ep verbs.Endpoint) (l *link, err error) {
		l = &link{t: t}
		pd, err := ep.Device().AllocPD()
		if err != nil {
			return nil, err
		}
		if l.mr, err = pd.Alloc(size, everything); err != nil {
			return nil, err
		}
		if l.cq, err = ep.Device().CreateCQ(verbs.CQConfig{Depth: 4 * depth}); err != nil {
			return nil, err
		}
		l.qp, err = ep.CreateQP(pd, verbs.QPConfig{SendCQ: l.cq, SendDepth: depth, RecvDepth: depth})
		return l, err
	}
	ln, _ := server.listen(t)
	p, ctx := client.open(t), testContext(t)
	require.NoError(t, both(ctx, func(ctx context.Context) error {
		ep, err := p.Resolve(ctx, ln.Addr().String(), verbs.ResolveConfig{})
		if err == nil {
			c, err = build(ep)
		}
		if err == nil {
			_, err = ep.Connect(ctx, verbs.ConnParams{})
		}
		return err
	}, func(ctx context.Context) error {
		ep, err := ln.Next(ctx)
		if err == nil {
			s, err = build(ep)
		}
		if err == nil {
			err = ep.Accept(verbs.ConnParams{})
		}
		return err
	}))
	c.ctx, s.ctx = ctx, ctx
	return c, s
}

func (l *link) part(offset, n int) []verbs.SGE {
	return []verbs.SGE{{Buf: l.mr.Bytes()[offset : offset+n], LKey: l.mr.LKey()}}
}

func (l *link) send(wrs ...verbs.SendWR) {
	l.t.Helper()
	_, err := l.qp.PostSend(wrs)
	require.NoError(l.t, err)
}

func (l *link) recv(wrs ...verbs.RecvWR) {
	l.t.Helper()
	_, err := l.qp.PostRecv(wrs)
	require.NoError(l.t, err)
}

// await returns the next n completions, which must be successes.
func (l *link) await(n int, peer *link) []verbs.Completion {
	l.t.Helper()
	wcs := make([]verbs.Completion, n)
	for got := 0; got < n; {
		k, err := l.cq.Wait(l.ctx, wcs[got:])
		for i := range k {
			err = errors.Join(err, wcs[got+i].Err())
			if err != nil {
				break
			}
		}
		if err != nil {
			l.t.Fatalf("after %d of %d completions: %v; the peer's error: %v", got, n, err, peer.qp.Err())
		}
		got += k
	}
	return wcs
}

func TestSizes(t *testing.T) {
	eachPair(t, func(t *testing.T, client, server stack) {
		const guard, shifts = 8, 3
		all := sizes(thorough(client, server))
		largest := all[len(all)-1]
		data := noise(largest + shifts)
		c, s := newLinks(t, client, server, largest+2*guard, 8)
		for _, size := range all {
			for shift, op := range [shifts]verbs.Opcode{verbs.OpSend, verbs.OpWrite, verbs.OpRead} {
				from, to := c, s
				if op == verbs.OpRead {
					from, to = s, c
				}
				want := data[shift : shift+size]
				copy(from.mr.Bytes()[guard:], want)
				got := to.mr.Bytes()[:size+2*guard]
				clear(got)

				wr := verbs.SendWR{Op: op, SGL: c.part(guard, size), Remote: s.mr.Remote().Add(guard)}
				switch op {
				case verbs.OpSend:
					s.recv(verbs.RecvWR{SGL: s.part(guard, size)})
					c.send(wr)
					require.EqualValues(t, size, s.await(1, c)[0].Length)
				case verbs.OpWrite: // the Send behind it shows that it has been placed
					s.recv(verbs.RecvWR{})
					wr.Flags = verbs.Unsignaled
					c.send(wr, verbs.SendWR{})
					s.await(1, c)
				default:
					c.send(wr)
				}
				c.await(1, s)
				require.True(t, bytes.Equal(want, got[guard:guard+size]), "a %v of %d bytes arrived changed", op, size)
				require.Equal(t, make([]byte, 2*guard), append(bytes.Clone(got[:guard]), got[guard+size:]...),
					"the bytes around a %v of %d", op, size)
			}
		}
	})
}

// Many small FPDUs in each segment are what makes siw miscompute a CRC, if a
// segment ends in one's pad or CRC.
func TestBurst(t *testing.T) {
	eachPair(t, func(t *testing.T, client, server stack) {
		const count, slot, half = 3000, 256, 3000 * 256
		length := func(i int) int { return i*74%slot | 1 }
		data := noise(half)
		c, s := newLinks(t, client, server, 2*half, count)
		ends := [][2]*link{{c, s}, {s, c}}
		for _, l := range []*link{c, s} {
			copy(l.mr.Bytes(), data)
			wrs := make([]verbs.RecvWR, count)
			for i := range wrs {
				wrs[i] = verbs.RecvWR{ID: uint64(i), SGL: l.part(half+i*slot, slot)}
			}
			l.recv(wrs...)
		}
		// Batches of 1 to 97, from both ends at once.
		for i := 0; i < count; {
			n := min(1+i%97, count-i)
			for _, l := range []*link{c, s} {
				wrs := make([]verbs.SendWR, n)
				for k := range wrs {
					wrs[k] = verbs.SendWR{SGL: l.part((i+k)*slot, length(i+k))}
				}
				l.send(wrs...)
			}
			i += n
		}
		for _, end := range ends {
			l, next := end[0], 0
			for _, wc := range l.await(2*count, end[1]) {
				if wc.Op != verbs.OpRecv {
					continue
				}
				got := l.mr.Bytes()[half+next*slot:][:wc.Length]
				if wc.ID != uint64(next) || !bytes.Equal(data[next*slot:][:length(next)], got) {
					t.Fatalf("message %d arrived in receive %d as %d bytes: %x", next, wc.ID, wc.Length, got)
				}
				next++
			}
			require.Equal(t, count, next)
		}
	})
}

// Each client speaks as soon as it is connected, which siw can miss, and no
// failure is retried.
func TestReconnect(t *testing.T) {
	eachPair(t, func(t *testing.T, client, server stack) {
		ln, _ := server.listen(t)
		p := client.open(t)
		cfg := verbs.ConnConfig{Receives: 1, MaxMessage: 64}
		count := 20
		if thorough(client, server) {
			count = 200
		}
		for i := range count {
			message := fmt.Appendf(nil, "connection %d", i)
			accepted := make(chan struct{})
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			err := both(ctx, func(ctx context.Context) error {
				c, err := verbs.Dial(ctx, p, ln.Addr().String(), cfg)
				if err != nil {
					return err
				}
				if !client.emulated() && !server.emulated() {
					// A siw server leaves data unread that arrives while it accepts,
					// and a siw client does nothing about that.
					select {
					case <-accepted:
					case <-ctx.Done():
					}
				}
				return errors.Join(ask(ctx, c, message, message), c.Close())
			}, func(ctx context.Context) error {
				s, err := verbs.Accept(ctx, ln, cfg)
				if err != nil {
					return err
				}
				close(accepted)
				return errors.Join(answer(ctx, s, message, message), s.Close())
			})
			cancel()
			require.NoError(t, err, "%s", message)
		}
	})
}

func expect(ctx context.Context, c *verbs.Conn, want []byte) error {
	got, err := c.Recv(ctx)
	if err == nil && !bytes.Equal(want, got) {
		return fmt.Errorf("received %q, want %q", got, want)
	}
	return err
}

func ask(ctx context.Context, c *verbs.Conn, question, reply []byte) error {
	if err := c.Send(ctx, question); err != nil {
		return err
	}
	return expect(ctx, c, reply)
}

// answer replies to one message, and waits for the peer to disconnect.
func answer(ctx context.Context, c *verbs.Conn, question, reply []byte) error {
	if err := expect(ctx, c, question); err != nil {
		return err
	}
	switch err := c.Send(ctx, reply); {
	case overtaken(c, err):
		return nil
	case err != nil:
		return err
	}
	return disconnected(ctx, c)
}

// overtaken reports whether a last Send failed as it may when the peer, having
// received it, leaves at once. On RoCE the disconnect can overtake the
// acknowledgement, and siw looks for one after it has sent the last byte.
func overtaken(c *verbs.Conn, err error) bool {
	if c.Endpoint.Info().MPA.Revision != 0 {
		return false // the emulator has no such race
	}
	failed, ok := errors.AsType[*verbs.CompletionError](err)
	dev, _ := findDevice()
	return errors.Is(err, verbs.ErrDisconnected) || ok && dev.driver == "siw" && failed.Status == verbs.StatusLocalOperation
}

// disconnected waits for an orderly close.
func disconnected(ctx context.Context, c *verbs.Conn) error {
	select {
	case <-c.Endpoint.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := c.Endpoint.Err(); !errors.Is(err, verbs.ErrDisconnected) {
		return err
	}
	return nil
}
