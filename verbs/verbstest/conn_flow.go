package verbstest

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

// numbered is message i of a series. Their lengths pass that of a control message.
func numbered(i int) []byte { return append(fmt.Append(nil, i), pattern(i%100, byte(i))...) }

func sendSeries(ctx context.Context, c *verbs.Conn, from, to int) error {
	for i := from; i < to; i++ {
		if err := c.Send(ctx, numbered(i)); err != nil {
			return fmt.Errorf("message %d: %w", i, err)
		}
	}
	return nil
}

func recvSeries(ctx context.Context, c *verbs.Conn, from, to int) error {
	for i := from; i < to; i++ {
		if msg, err := c.Recv(ctx); err != nil {
			return fmt.Errorf("message %d: %w", i, err)
		} else if !bytes.Equal(msg, numbered(i)) {
			return fmt.Errorf("message %d is %+q", i, msg)
		}
	}
	return nil
}

func connBurst(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{})
	sent := f.start(func() error { return errors.Join(sendSeries(f.ctx, c, 0, 100), c.Close()) })
	f.ok(recvSeries(f.ctx, s, 0, 100))
	f.is(errOf(s.Recv(f.ctx)), verbs.ErrDisconnected)
	f.ok(sent())
	f.close(s)
}

func connSendWaits(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{Receives: 3})
	f.ok(sendSeries(f.ctx, c, 0, 6))
	silent(f, func(ctx context.Context) (any, error) { return nil, c.Send(ctx, nil) }, "the peer has no room")
	silent(f, func(ctx context.Context) (any, error) { return nil, c.Do(ctx, verbs.SendWR{}) }, "nor for a Send by Do")
	sent := f.blocked(func() error { return sendSeries(f.ctx, c, 6, 20) })

	// The waiting Send holds up neither a request that needs no room, nor the other direction.
	f.ok(c.Do(f.ctx, verbs.SendWR{Op: verbs.OpWrite, SGL: whole(must(c.Alloc(1, 0))(f)), Remote: must(s.Alloc(1, writable))(f).Remote()}))
	back := f.start(func() error { return sendSeries(f.ctx, s, 0, 20) })
	f.ok(recvSeries(f.ctx, c, 0, 20))
	f.ok(back())

	f.ok(recvSeries(f.ctx, s, 0, 20))
	f.ok(sent())
	f.close(c, s)
}

// One goroutine plays both sides, so a Send that waited would wait for ever.
func connReceivesFree(f *fixture) {
	for _, receives := range []int{1, 2, 5} {
		c, s := f.conns(verbs.ConnConfig{Receives: receives})
		f.ok(sendSeries(f.ctx, c, 0, receives))
		for i := range 5 * receives {
			f.ok(recvSeries(f.ctx, s, i, i+1))
			f.ok(sendSeries(f.ctx, c, receives+i, receives+i+1))
		}
		f.close(c) // with messages that the peer has not asked for yet
		f.ok(recvSeries(f.ctx, s, 5*receives, 6*receives))
		f.close(s)
	}
}

func connBothWays(f *fixture) {
	const count = 150
	c, s := f.connsWith(verbs.ConnConfig{Receives: 1}, verbs.ConnConfig{Receives: 4})
	var calls []func() error
	for _, conn := range []*verbs.Conn{c, s} {
		calls = append(calls,
			f.start(func() error { return sendSeries(f.ctx, conn, 0, count) }),
			f.start(func() error { return recvSeries(f.ctx, conn, 0, count) }))
	}
	for _, wait := range calls {
		f.ok(wait())
	}
	f.close(c, s)
}

func connOwnSends(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{Receives: 2})
	mr := must(c.Alloc(200, 0))(f)
	for i := 0; i < 40; i += 2 {
		f.ok(sendSeries(f.ctx, c, i, i+1))
		must(c.QP.PostSend([]verbs.SendWR{{ID: uint64(i), SGL: part(mr, 0, copy(mr.Bytes(), numbered(i+1)))}}))(f)
		f.ok(recvSeries(f.ctx, s, i, i+2))
		// The way back makes this side send answers, whose completions must not show.
		wc := f.next(c.SendCQ)
		f.ok(sendSeries(f.ctx, s, i, i+2))
		f.ok(recvSeries(f.ctx, c, i, i+2))
		f.ok(wc.Err())
		f.equal(uint64(i), wc.ID)
		f.same(c.QP, wc.QP, "the completion's QP")
		f.empty(c.SendCQ)
	}
	f.close(c, s)
}

func connFullSendQueue(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{Receives: 1})
	f.ok(sendSeries(f.ctx, c, 0, 2))
	write := verbs.SendWR{Op: verbs.OpWrite, SGL: whole(must(s.Alloc(1, 0))(f)), Remote: must(c.Alloc(1, writable))(f).Remote()}
	depth := s.QP.Config().SendDepth
	for write.ID = range uint64(depth) {
		must(s.QP.PostSend([]verbs.SendWR{write}))(f)
	}
	f.ok(recvSeries(f.ctx, s, 0, 2))
	sent := f.blocked(func() error { return sendSeries(f.ctx, c, 2, 3) })
	for id := range uint64(depth) {
		f.equal(id, f.next(s.SendCQ).ID)
	}
	f.ok(sent())
	f.ok(recvSeries(f.ctx, s, 2, 3))
	f.close(c, s)
}

func connEndedContext(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{})
	ended, cancel := context.WithCancel(f.ctx)
	cancel()
	for range 50 {
		f.is(c.Send(ended, nil), context.Canceled)
		f.is(c.Do(ended, verbs.SendWR{}), context.Canceled)
	}
	f.ok(sendSeries(f.ctx, c, 0, 1))
	f.ok(recvSeries(f.ctx, s, 0, 1))
}

func connPeersMax(f *fixture) {
	c, s := f.connsWith(verbs.ConnConfig{}, verbs.ConnConfig{MaxMessage: 7, Receives: 1})
	beyond(f, c.Send(f.ctx, make([]byte, 8)), 7)
	beyond(f, c.Do(f.ctx, verbs.SendWR{SGL: whole(must(c.Alloc(8, 0))(f))}), 7)
	for range 4 { // control messages are longer than that
		f.ok(c.Send(f.ctx, pattern(7, 1)))
		f.holds(pattern(7, 1), must(s.Recv(f.ctx))(f), "the message")
	}
	f.close(c, s)
}

func connImmediate(f *fixture) {
	f.need(verbs.FeatureWriteImm)
	c, s := f.conns(verbs.ConnConfig{Receives: 1, MaxMessage: 8})
	src, dst := must(c.Alloc(100, 0))(f), must(s.Alloc(100, writable))(f)
	const count = 20
	sent := f.start(func() (err error) {
		for i := uint64(0); i < count && err == nil; i++ {
			err = c.Do(f.ctx, verbs.SendWR{Op: verbs.OpWriteImm, SGL: whole(src), Remote: dst.Remote(), Imm: i})
		}
		return errors.Join(err, c.Send(f.ctx, []byte("end")))
	})
	for i := range uint64(count) {
		err := errOf(s.Recv(f.ctx))
		f.is(err, verbs.ErrInvalid)
		require.ErrorContains(f, err, "RecvMessage")
		f.equal(verbs.Message{Op: verbs.OpRecvImm, Length: 100, Imm: i, HasImm: true}, must(s.RecvMessage(f.ctx))(f))
	}
	f.equal(verbs.Message{Op: verbs.OpRecv, Data: []byte("end"), Length: 3}, must(s.RecvMessage(f.ctx))(f))
	f.ok(sent())
	f.close(c, s)
}

func (f *fixture) awaitEnd(c *verbs.Conn) {
	f.Helper()
	select {
	case <-c.Endpoint.Done():
	case <-f.ctx.Done():
		f.Fatal("the connection has not ended")
	}
}

// No Read can tell the side that closes second, so it needs the peer's count.
func connCloseAfterPeer(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{})
	f.ok(sendSeries(f.ctx, c, 0, 3))
	f.ok(recvSeries(f.ctx, s, 0, 3))
	f.close(s)
	f.awaitEnd(c)
	f.close(c)
}

func connCloseReportsLoss(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{})
	f.ok(sendSeries(f.ctx, c, 0, 3))
	f.ok(s.Endpoint.Disconnect())
	f.awaitEnd(c)
	f.is(c.Close(), verbs.ErrUndelivered)
	f.is(c.Close(), verbs.ErrUndelivered, "when asked again")
	f.is(errOf(c.PD.Alloc(1, 0)), verbs.ErrClosed, "all is released even so")
}

func connCloseWakesSend(f *fixture) {
	for _, byPeer := range []bool{false, true} {
		c, s := f.conns(verbs.ConnConfig{Receives: 1})
		f.ok(sendSeries(f.ctx, c, 0, 2))
		sent := f.blocked(func() error { return c.Send(f.ctx, nil) })
		if byPeer {
			f.ok(recvSeries(f.ctx, s, 0, 1))
			_ = s.Close() // it has sent nothing
			f.is(sent(), verbs.ErrDisconnected)
		} else {
			f.close(c)
			f.is(sent(), verbs.ErrClosed)
			f.ok(recvSeries(f.ctx, s, 0, 2))
		}
	}
}

func connCloseWithoutReads(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{Params: verbs.ConnParams{IRD: verbs.None, ORD: verbs.None}})
	f.ok(sendSeries(f.ctx, c, 0, 20))
	f.close(c)
	f.ok(recvSeries(f.ctx, s, 0, 20))
	f.is(errOf(s.Recv(f.ctx)), verbs.ErrDisconnected)
}
