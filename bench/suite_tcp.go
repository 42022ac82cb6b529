package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/verbs"
)

// The first byte of each message of a TCP test says what to do about it.
const (
	tcpPlain   = iota
	tcpConfirm // answer with one byte
	tcpLast    // the same, and this size is over
)

// tcpChunk is the most that TCPBW gathers for a write, or asks of a read. It is
// large enough to share out a system call, and small enough to stay in cache.
const tcpChunk = 256 << 10

// RunTCP runs TCPLat or TCPBW on a connection, closes it, and returns as
// [Suite.Run] does.
func (s Suite) RunTCP(ctx context.Context, conn *net.TCPConn) ([]Result, error) {
	return s.playTCP(ctx, true, conn)
}

// ServeTCP is the other end of [Suite.RunTCP].
func (s Suite) ServeTCP(ctx context.Context, conn *net.TCPConn) ([]Result, error) {
	return s.playTCP(ctx, false, conn)
}

func (s Suite) playTCP(ctx context.Context, client bool, conn *net.TCPConn) ([]Result, error) {
	defer conn.Close()
	t, finish, err := s.begin(client, true)
	if err != nil {
		return nil, err
	}
	defer finish()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	err = (&tcpTrial{trial: t, wire: conn}).run(ctx, conn)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case peerGone(err) && !errors.Is(err, errNoGreeting):
		err = fmt.Errorf("%w (%w)", errPeerLeft, err)
	}
	return t.results, err
}

// lost marks a failure of the connection itself.
func lost(err error) error { return fmt.Errorf("%w: %w", verbs.ErrConnectionLost, err) }

type tcpTrial struct {
	*trial
	wire io.ReadWriter
	buf  []byte
	size int
	seq  int64 // messages of this size so far
}

func (t *tcpTrial) read(p []byte) error {
	if _, err := io.ReadFull(t.wire, p); err != nil {
		return lost(err)
	}
	return nil
}

func (t *tcpTrial) write(p []byte) error {
	if _, err := t.wire.Write(p); err != nil {
		return lost(err)
	}
	return nil
}

// Send and Recv carry the control protocol, with a length before each message.
func (t *tcpTrial) Send(_ context.Context, msg []byte) error {
	return t.write(append(binary.BigEndian.AppendUint16(nil, uint16(len(msg))), msg...))
}

func (t *tcpTrial) Recv(context.Context) ([]byte, error) {
	var length [2]byte
	if err := t.read(length[:]); err != nil {
		return nil, err
	}
	n := binary.BigEndian.Uint16(length[:])
	if n > control.MaxMessage {
		return nil, fmt.Errorf("the peer is not running %s: it began with %+q", t.Test, length)
	}
	msg := make([]byte, n)
	return msg, t.read(msg)
}

func (t *tcpTrial) run(ctx context.Context, conn *net.TCPConn) error {
	limit := time.AfterFunc(setupLimit, func() { conn.Close() })
	err := t.agree(ctx, t)
	if !limit.Stop() {
		return errSetupLimit
	}
	if err != nil {
		return err
	}
	if err := conn.SetNoDelay(true); err != nil {
		return err
	}
	t.announce(Setup{Local: conn.LocalAddr().String(), Remote: conn.RemoteAddr().String()})
	if !t.Events {
		spinner, err := spinOn(ctx, conn)
		if err != nil {
			return err
		}
		defer spinner.Close()
		t.wire = spinner
	}
	t.buf = make([]byte, max(t.Size, tcpChunk))
	for _, size := range t.sizes() {
		t.size, t.seq = size, 0
		fillPayload(t.buf[:max(size, tcpChunk)], 0, t.client)
		res, err := t.runSize(size, func(res *Result) error { return t.exercise(ctx, res) })
		if err == nil {
			err = t.swapRows(ctx, &res)
		}
		t.publish(res)
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *tcpTrial) exercise(ctx context.Context, res *Result) (err error) {
	switch {
	case !t.client && t.Test == TCPLat:
		return t.echo(ctx)
	case !t.client:
		return t.swallow(ctx)
	case t.Test == TCPLat:
		err = t.latency(ctx, t, true, res)
	default:
		for i := 0; i < len(t.buf); i += t.size {
			t.buf[i] = tcpPlain
		}
		err = t.bandwidth(ctx, t, max(t.Warmup, 0), res)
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
func (t *tcpTrial) send(n int, flag byte) error {
	buf := t.buf[:n*t.size]
	if t.Verify {
		for i := range n {
			fillPayload(buf[i*t.size:][1:t.size], t.seq+int64(i), true)
		}
	}
	t.seq += int64(n)
	last := &buf[len(buf)-t.size]
	*last = flag
	err := t.write(buf)
	*last = tcpPlain
	return err
}

func (t *tcpTrial) post() error  { return t.send(1, tcpPlain) }
func (t *tcpTrial) drive() error { return nil }

// await outlasts the run's time, since an answer left unread would derail the stream.
func (t *tcpTrial) await(context.Context) error {
	buf := t.buf[:t.size]
	if t.Verify {
		clear(buf)
	}
	if err := t.read(buf); err != nil || !t.Verify {
		return err
	}
	return checkPayload(buf[1:], t.seq-1, true)
}

func (t *tcpTrial) echo(ctx context.Context) error {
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

func (t *tcpTrial) burst(ctx context.Context, count int64, until time.Duration, probes bool, c *tally) error {
	gather := int64(min(t.TxDepth, max(tcpChunk/t.size, 1)))
	for sent := int64(0); ; {
		n := min(gather, count-sent)
		sent += n
		last, probe := sent == count, false
		if probes || until != forever {
			at := now()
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
		t.done.Store(t.seq)
		if err := ended(ctx); err != nil || last {
			return err
		}
	}
}

// swallow reads as much at a time as it can, and looks only at the flags.
func (t *tcpTrial) swallow(ctx context.Context) error {
	var (
		flag   byte
		offset int // within the message
		whole  []byte
	)
	if t.Verify {
		whole = make([]byte, t.size)
	}
	for {
		n, err := t.wire.Read(t.buf[:tcpChunk])
		if err != nil {
			return lost(err)
		}
		for data := t.buf[:n]; len(data) > 0; {
			if offset == 0 {
				flag = data[0]
			}
			part := min(len(data), t.size-offset)
			if t.Verify {
				copy(whole[offset:], data[:part])
			}
			if data, offset = data[part:], offset+part; offset < t.size {
				break
			}
			offset = 0
			if t.Verify {
				if err := checkPayload(whole[1:], t.seq, true); err != nil {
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
