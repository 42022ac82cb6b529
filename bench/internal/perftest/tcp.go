package perftest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/bench/internal/measure"
	"github.com/goiwarp/iwarp/bench/internal/payload"
	"github.com/goiwarp/iwarp/verbs"
)

// The first byte of each message of a TCP test says what to do about it.
const (
	tcpPlain   = iota
	tcpConfirm // answer with one byte
	tcpLast    // the same, and this size is over
)

// TCPChunk is the most that tcp_bw gathers for a write, or asks of a read. It is
// large enough to share out a system call, and small enough to stay in cache.
const TCPChunk = 256 << 10

// RunTCP runs one end of a TCP test on a connection, which the caller closes.
func RunTCP(ctx context.Context, cfg Config, client bool, conn *net.TCPConn) error {
	t, err := newSide(cfg, client)
	if err != nil {
		return err
	}
	defer t.close()
	open := ctx // while the connection may be used
	if client && !cfg.Latency {
		var cancel context.CancelFunc
		open, cancel = afterward(ctx)
		defer cancel()
	}
	defer context.AfterFunc(open, func() { conn.Close() })()

	session := &tcpSession{cfg: t.cfg, side: t, wire: conn}
	switch err = session.run(ctx, open, conn); {
	case err == nil:
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case cfg.Endless && !client && session.buf != nil && errkind.PeerGone(err):
		err = nil
	case errkind.PeerGone(err) && !errors.Is(err, errNoGreeting):
		err = fmt.Errorf("%w (%w)", ErrPeerLeft, err)
	}
	return err
}

// lost marks a failure of the connection itself.
func lost(err error) error { return fmt.Errorf("%w: %w", verbs.ErrConnectionLost, err) }

// A tcpSession is one end of a TCP test.
type tcpSession struct {
	cfg  *Config
	side *side
	wire io.ReadWriter
	buf  []byte
	size int
	seq  int64 // messages of this size so far
}

func (t *tcpSession) read(p []byte) error {
	if _, err := io.ReadFull(t.wire, p); err != nil {
		return lost(err)
	}
	return nil
}

func (t *tcpSession) write(p []byte) error {
	if _, err := t.wire.Write(p); err != nil {
		return lost(err)
	}
	return nil
}

// Send and Recv carry the control protocol, with a length before each message.
func (t *tcpSession) Send(_ context.Context, msg []byte) error {
	return t.write(append(binary.BigEndian.AppendUint16(nil, uint16(len(msg))), msg...))
}

func (t *tcpSession) Recv(context.Context, int) ([]byte, error) {
	var length [2]byte
	if err := t.read(length[:]); err != nil {
		return nil, err
	}
	n := binary.BigEndian.Uint16(length[:])
	if n > control.MaxMessage {
		return nil, fmt.Errorf("the peer is not running %s: it began with %+q", t.cfg.Name, length)
	}
	msg := make([]byte, n)
	return msg, t.read(msg)
}

func (t *tcpSession) run(ctx, open context.Context, conn *net.TCPConn) error {
	limit := time.AfterFunc(setupLimit, func() { conn.Close() })
	err := t.side.agree(ctx, t, control.AnyMTU)
	if !limit.Stop() {
		return ErrSetupLimit
	}
	if err != nil {
		return err
	}
	if err := conn.SetNoDelay(true); err != nil {
		return err
	}
	t.side.announce(Setup{Local: conn.LocalAddr().String(), Remote: conn.RemoteAddr().String()})
	if !t.cfg.Events {
		spinner, err := spinOn(open, conn)
		if err != nil {
			return err
		}
		defer spinner.Close()
		t.wire = spinner
	}
	t.buf = make([]byte, max(t.cfg.Size, TCPChunk))
	for i := 0; i < len(t.cfg.Sizes) || t.cfg.Endless; i++ {
		size := t.cfg.Sizes[i%len(t.cfg.Sizes)]
		t.size, t.seq = size, 0
		payload.Fill(t.buf[:max(size, TCPChunk)], 0, t.cfg.client)
		res, err := t.side.runSize(size, func(res *measure.Result) error { return t.transfer(ctx, res) })
		if err == nil {
			err = t.side.swapRows(ctx, &res)
		}
		t.side.publish(res)
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *tcpSession) transfer(ctx context.Context, res *measure.Result) (err error) {
	switch {
	case !t.cfg.client && t.cfg.Latency:
		return t.echo(ctx)
	case !t.cfg.client:
		return t.receiveAll(ctx)
	case t.cfg.Latency:
		err = t.side.latency(ctx, t, true, res)
	default:
		for i := 0; i < len(t.buf); i += t.size {
			t.buf[i] = tcpPlain
		}
		err = t.side.bandwidth(ctx, t, max(t.cfg.Warmup, 0), res)
	}
	if err != nil {
		return err
	}
	if err := t.send(1, tcpLast); err != nil {
		return err
	}
	// The answer keeps the steps that follow out of the server's large reads.
	return t.read(t.buf[:1])
}

// send writes n messages at once, of which the last has the given flag.
func (t *tcpSession) send(n int, flag byte) error {
	buf := t.buf[:n*t.size]
	if t.cfg.Verify {
		for i := range n {
			payload.Fill(buf[i*t.size:][1:t.size], t.seq+int64(i), true)
		}
	}
	t.seq += int64(n)
	last := &buf[len(buf)-t.size]
	*last = flag
	err := t.write(buf)
	*last = tcpPlain
	return err
}

func (t *tcpSession) post() error  { return t.send(1, tcpPlain) }
func (t *tcpSession) drive() error { return nil }

// await outlasts the run's time, since an answer left unread would put the stream out of step.
func (t *tcpSession) await(context.Context) error {
	buf := t.buf[:t.size]
	if t.cfg.Verify {
		clear(buf)
	}
	if err := t.read(buf); err != nil || !t.cfg.Verify {
		return err
	}
	return payload.Check(buf[1:], t.seq-1, true)
}

func (t *tcpSession) echo(ctx context.Context) error {
	for buf := t.buf[:t.size]; ; {
		if err := t.read(buf); err != nil {
			return err
		}
		if buf[0] == tcpLast {
			return t.write(buf[:1])
		}
		if err := t.write(buf); err != nil {
			return err
		}
		if err := ended(ctx); err != nil {
			return err
		}
	}
}

func (t *tcpSession) burst(ctx context.Context, count int64, until time.Duration, probes bool, c *deliveries) error {
	gather := int64(min(t.cfg.TxDepth, max(TCPChunk/t.size, 1)))
	limit, pace := t.cfg.rateLimit(t.size, count, clock.Now()), pacer{sleeps: t.cfg.Events}
	for sent := int64(0); ; {
		n := min(gather, count-sent)
		if limit.interval > 0 {
			if err := pace.await(ctx, t, limit.due(min(sent-sent%limit.group+limit.group, count))); err != nil {
				return err
			}
			allowed, _ := limit.allowed(clock.Now())
			n = min(n, max(allowed-sent, 1))
		}
		sent += n
		last, probe := sent == count || ctx.Err() != nil, false
		if probes || until != forever {
			at := clock.Now()
			last, probe = last || at >= until, probes && at-c.at >= probeInterval
		}
		flag := byte(tcpPlain)
		if last || probe {
			flag = tcpConfirm
		}
		if err := t.send(int(n), flag); err != nil {
			return err
		}
		if flag == tcpConfirm {
			if err := t.read(t.buf[:1]); err != nil {
				return err
			}
			t.buf[0] = tcpPlain
			c.confirm(sent)
		}
		t.side.progress.done.Store(t.seq)
		if last {
			return ended(ctx)
		}
	}
}

// receiveAll reads as much at a time as it can, and looks only at the flags.
func (t *tcpSession) receiveAll(ctx context.Context) error {
	var (
		flag   byte
		offset int // within the message
		whole  []byte
	)
	if t.cfg.Verify {
		whole = make([]byte, t.size)
	}
	for {
		n, err := t.wire.Read(t.buf[:TCPChunk])
		if err != nil {
			return lost(err)
		}
		for data := t.buf[:n]; len(data) > 0; {
			if offset == 0 {
				flag = data[0]
			}
			part := min(len(data), t.size-offset)
			if t.cfg.Verify {
				copy(whole[offset:], data[:part])
			}
			if data, offset = data[part:], offset+part; offset < t.size {
				break
			}
			offset = 0
			if t.cfg.Verify {
				if err := payload.Check(whole[1:], t.seq, true); err != nil {
					return err
				}
				t.seq++
			}
			if flag != tcpPlain {
				if err := t.write(t.buf[:1]); err != nil || flag == tcpLast {
					return err
				}
			}
		}
		if err := ended(ctx); err != nil {
			return err
		}
	}
}
