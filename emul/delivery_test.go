package emul_test

import (
	"context"
	"io"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// completeSends completes Sends of data to a peer that is not reading.
func completeSends(s *side, count int, data []byte) {
	g := s.region(data)
	for i := range count {
		s.do(verbs.SendWR{ID: uint64(i), SGL: g.whole()})
	}
}

// inBackground starts a call, and returns what waits for its error.
func inBackground(call func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error { return <-done }
}

// roomy has socket buffers that take a few messages of 64 KiB on every system.
func roomy(cfg emul.Config) emul.Config {
	cfg.SocketBuffer = 200 << 10
	return cfg
}

func TestCompletedWorkOutlastsAStoppedPeer(t *testing.T) {
	t.Parallel()
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, roomy(cfg)).scripted()
		const count = 3
		data := noise(1, 64<<10)
		completeSends(s, count, data)
		closed := inBackground(s.p.Close)
		// The peer is stopped for longer than one that is owed nothing may be. Its
		// next segment would be answered with a reset if the socket had been closed.
		time.Sleep(400 * time.Millisecond)
		for i := range count {
			p.send(wire.Write(elsewhere, eight))
			p.expectMessage(wire.Send(uint32(i+1), data))
		}
		p.expectFIN()
		p.closeWrite()
		require.NoError(t, closed())
	})
}

func TestCloseWaitsWhileThePeerMakesProgress(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		const count = 12
		data := noise(1, 16<<10)
		completeSends(s, count, data)
		start, closed := time.Now(), inBackground(s.p.Close)
		for i := range count {
			time.Sleep(9 * time.Second)
			p.expectMessage(wire.Send(uint32(i+1), data))
		}
		p.expectFIN()
		p.closeWrite()
		require.NoError(t, closed())
		require.Equal(t, count*9*time.Second, time.Since(start))
	})
}

func TestGivingUpIsAnError(t *testing.T) {
	ways := map[string]func(s *side) error{
		"Provider.Close": func(s *side) error { return s.p.Close() },
		"an earlier Endpoint.Close": func(s *side) error {
			require.NoError(s.t, s.ep.Close())
			return s.p.Close()
		},
		"Shutdown": func(s *side) error {
			defer func() { require.NoError(s.t, s.p.Close(), "Shutdown has reported it") }()
			return s.ep.Shutdown(s.ctx)
		},
	}
	for name, end := range ways {
		t.Run(name, func(t *testing.T) {
			check := func(t *testing.T, cfg emul.Config) {
				s, p := newRig(t, roomy(cfg)).scripted()
				p.shrinkWindow()
				completeSends(s, 3, noise(1, 64<<10))
				err := end(s)
				require.ErrorIs(t, err, verbs.ErrUndelivered)
				require.ErrorContains(t, err, "the peer took nothing for")
			}
			inBubble(t, func(t *testing.T, cfg emul.Config) {
				start := time.Now()
				check(t, cfg)
				require.InDelta(t, 10, time.Since(start).Seconds(), 0.5)
			})
			onTCP(t, func(t *testing.T, cfg emul.Config) {
				cfg.Linger = 50 * time.Millisecond
				check(t, cfg)
			})
		})
	}
}

func TestShutdown(t *testing.T) {
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, roomy(cfg))
		shutDown := func(t *testing.T, ctx context.Context) (*peer, func() error) {
			s, p := r.on(t).scripted()
			completeSends(s, 1, eight)
			// The peer is in the middle of an FPDU, which must not hide what follows.
			large := p.out.Frame(wire.Write(s.blank(60000).place(), make([]byte, 60000)))
			p.write(append(p.out.Frame(wire.ReadRequest(1, elsewhere, 0, wire.Place{})), large[:20000]...))
			p.expect(wire.Send(1, eight), wire.ReadResponse(elsewhere, nil))
			result := inBackground(func() error { return s.ep.Shutdown(ctx) })
			p.expectFIN()
			p.write(large[20000:])
			return p, result
		}
		t.Run("delivered", func(t *testing.T) {
			p, result := shutDown(t, r.ctx)
			p.closeWrite()
			require.NoError(t, result())
		})
		t.Run("refused", func(t *testing.T) {
			p, result := shutDown(t, r.ctx)
			p.send(wire.Terminate(noBuffer, wire.Send(1, eight), wire.EchoUntagged))
			p.closeWrite()
			err := result()
			require.ErrorIs(t, err, verbs.ErrUndelivered)
			requireTerminate(t, err, noBuffer, true)
		})
		t.Run("context", func(t *testing.T) {
			ctx, cancel := context.WithCancel(r.ctx)
			_, result := shutDown(t, ctx)
			cancel()
			err := result()
			require.ErrorIs(t, err, verbs.ErrUndelivered)
			require.ErrorIs(t, err, context.Canceled)
		})
		t.Run("after a failure", func(t *testing.T) {
			s, p := r.on(t).scripted()
			completeSends(s, 1, eight)
			p.reset()
			require.ErrorIs(t, s.ended(), verbs.ErrConnectionLost)
			require.ErrorIs(t, s.ep.Shutdown(r.ctx), verbs.ErrUndelivered)
		})
		t.Run("after a Read", func(t *testing.T) {
			s, p := r.on(t).scripted()
			completeSends(s, 1, eight)
			s.post(verbs.SendWR{Op: verbs.OpRead})
			p.recv()
			p.recv()
			p.send(wire.ReadResponse(wire.Place{STag: 1}, nil))
			s.expect(s.scq, 0, verbs.StatusOK)
			require.NoError(t, s.ep.Shutdown(r.ctx), "though the peer never closes")
		})
	})
}

func TestPostedWorkLeavesBeforeTheFIN(t *testing.T) {
	check := func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		p.sync(1)
		g := s.region(noise(1, 1000))
		const count = 10
		for range count {
			s.post(verbs.SendWR{SGL: g.whole()})
		}
		closed := inBackground(s.p.Close)
		for i := range count {
			p.expectMessage(wire.Send(uint32(i+1), noise(1, 1000)))
		}
		p.expectFIN()
		p.closeWrite()
		require.NoError(t, closed())
	}
	onTCP(t, check)
	inBubble(t, check)
}

// Neither side reads until it has ended, so each must discard input while it still writes.
func TestBothSidesCloseWithFullSockets(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		a, b := join(newRig(t, cfg), newRig(t, cfg))
		ga, gb := a.blank(stallSize), b.blank(stallSize)
		start := time.Now()
		a.post(verbs.SendWR{Op: verbs.OpWrite, SGL: ga.whole(), Remote: gb.Remote()})
		b.post(verbs.SendWR{Op: verbs.OpWrite, SGL: gb.whole(), Remote: ga.Remote()})
		closed := inBackground(a.p.Close)
		require.NoError(t, b.p.Close())
		require.NoError(t, closed())
		require.Zero(t, time.Since(start))
	})
}

// Whichever write meets the reset takes the socket's error, and reads then see a
// plain end. Small segments make many writes for the reset to fall between.
func TestResetIsNeverAnOrderlyClose(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		cfg.MSS = 200
		r := newRig(t, cfg)
		for range 50 {
			s, p := r.scripted()
			p.sync(1)
			wrs := make([]verbs.SendWR, verbs.DefaultQueueDepth)
			for i, sgl := 0, s.blank(16<<10+1).whole(); i < len(wrs); i++ {
				wrs[i] = verbs.SendWR{Op: verbs.OpWrite, SGL: sgl, Remote: remoteElsewhere}
			}
			reset := inBackground(func() error {
				_, err := io.ReadFull(p.conn, make([]byte, 1000))
				p.reset()
				return err
			})
			s.post(wrs...)
			require.NoError(t, reset())
			require.ErrorIs(t, s.ended(), verbs.ErrConnectionLost)
		}
	})
}

func TestStoppedPeerHasNotVanished(t *testing.T) {
	if testing.Short() || runtime.GOOS != "linux" {
		t.Skip("it takes seconds, and only Linux is told to give up")
	}
	t.Parallel()
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		t.Parallel()
		cfg.KeepAlive = time.Second
		s, p := newRig(t, stalling(cfg)).scripted()
		data := noise(1, stallSize)
		s.post(verbs.SendWR{SGL: s.region(data).whole()})
		select {
		case <-s.ep.Done():
			t.Fatal(s.ep.Err())
		case <-time.After(3 * cfg.KeepAlive): // the peer is stopped
		}
		p.expectMessage(wire.Send(1, data))
		s.expect(s.scq, 0, verbs.StatusOK)
	})
}

func TestPeerThatIsStoppedDuringSetup(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		s, _ := newRig(t, cfg).listenRaw()
		_, err := s.connect(verbs.ConnParams{})()
		assert.ErrorIs(t, err, syscall.ETIMEDOUT)
		assert.NotErrorIs(t, err, verbs.ErrProtocol)
		assert.ErrorContains(t, err, "may be stopped")
		assert.NotContains(t, err.Error(), "iWARP")
	})
}

func TestPeersCRCErrorNamesTheRemedy(t *testing.T) {
	s, p := newRig(t, emul.Config{CRC: emul.CRCOn}).scripted()
	// siw swaps the layer and the type.
	p.send(wire.Terminate(wire.Code{0, 2, 2}, nil, wire.EchoNone))
	require.ErrorContains(t, s.ended(), "--no-crc")
}
