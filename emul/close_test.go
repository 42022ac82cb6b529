package emul_test

import (
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

func TestPeerCloses(t *testing.T) {
	fin := (*peer).closeWrite
	big := wire.Send(2, make([]byte, 60000))
	cut := func(n int) func(*peer, *region) {
		return func(p *peer, _ *region) { p.write(p.out.Frame(big)[:n]) }
	}
	cases := []struct {
		name string
		last func(p *peer, g *region)
		end  func(*peer)
		want error
	}{
		{"FIN between messages", cut(0), fin, verbs.ErrDisconnected},
		{"reset between messages", cut(0), (*peer).reset, verbs.ErrConnectionLost},
		{"FIN in a length field", cut(1), fin, verbs.ErrConnectionLost},
		{"FIN in a payload", cut(30000), fin, verbs.ErrConnectionLost},
		{"reset in a payload", cut(30000), (*peer).reset, verbs.ErrConnectionLost},
		{"FIN in a CRC field", cut(2 + len(big) + 3), fin, verbs.ErrConnectionLost},
		{"FIN in a Send", func(p *peer, _ *region) { p.send(wire.More(big)) }, fin, verbs.ErrConnectionLost},
		{"FIN in a Write", func(p *peer, g *region) { p.send(wire.More(wire.Write(g.place(), eight))) }, fin, verbs.ErrConnectionLost},
		{"FIN in a Read Response", func(p *peer, g *region) { p.send(wire.More(wire.ReadResponse(g.place(), eight[:4]))) }, fin, verbs.ErrConnectionLost},
	}
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				s, p := r.on(t).scripted()
				g := s.blank(8)
				s.postRecv(1, 8)
				s.postRecv(2, 60000)
				s.post(verbs.SendWR{ID: 3, Op: verbs.OpRead, SGL: g.whole(), Remote: remoteElsewhere})
				p.recv()
				p.send(wire.Send(1, eight))
				s.expect(s.rcq, 1, verbs.StatusOK)
				c.last(p, g)
				c.end(p)
				require.ErrorIs(t, s.ended(), c.want)
				s.expect(s.rcq, 2, verbs.StatusFlushed)
				s.expect(s.scq, 3, verbs.StatusFlushed)
			})
		}
		r.serves()
	})
}

func TestMessagesBeforeFINAreDelivered(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		const count = 20
		for i := range count {
			s.postRecv(uint64(i), 50000)
		}
		for i := range count {
			p.send(wire.Send(uint32(i+1), make([]byte, 50000)))
		}
		p.closeWrite()
		require.ErrorIs(t, s.ended(), verbs.ErrDisconnected)
		for i := range count {
			s.expect(s.rcq, uint64(i), verbs.StatusOK)
		}
		p.expectFIN()
	})
}

// What has completed reaches the peer, ahead of a FIN, even while the peer still sends.
func TestOrderlyClose(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		for name, end := range map[string]func(*side) error{
			"Disconnect":     func(s *side) error { return s.ep.Disconnect() },
			"Endpoint.Close": func(s *side) error { return s.ep.Close() },
			"QP.Close":       func(s *side) error { return s.qp.Close() },
			"Drain":          func(s *side) error { return s.qp.Drain(s.ctx) },
		} {
			t.Run(name, func(t *testing.T) {
				s, p := newRig(t, stalling(cfg)).scripted()
				p.sync(1)
				data := noise(1, 100000)
				g := s.region(data)
				const count = 100
				for i := range count {
					s.post(verbs.SendWR{ID: uint64(i), SGL: g.whole()})
				}
				p.expectMessage(wire.Send(1, data))
				s.expect(s.scq, 0, verbs.StatusOK)
				var wcs [count]verbs.Completion
				completed, err := s.scq.Poll(wcs[:])
				require.NoError(t, err)

				require.NoError(t, end(s))
				require.ErrorIs(t, s.ended(), verbs.ErrDisconnected)
				p.send(wire.Write(elsewhere, eight))
				for i := range completed {
					p.expectMessage(wire.Send(uint32(i+2), data))
				}
				for err == nil {
					var segment []byte
					if segment, err = p.in.Read(p.conn); err == nil {
						require.EqualValues(t, wire.OpSend, wire.Opcode(segment))
					}
				}
				require.Equal(t, io.EOF, err, "the stream ends between FPDUs")
			})
		}
	})
}

// Once Close returns, the engine must not read or write the region, even though
// its transfer is stuck in mid-FPDU.
func TestClosedRegionIsLeftAlone(t *testing.T) {
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		t.Run("source", func(t *testing.T) {
			s, p := newRig(t, stalling(cfg)).scripted()
			g := s.blank(stallSize)
			buf := g.Bytes()
			s.post(verbs.SendWR{ID: 1, Op: verbs.OpWrite, SGL: g.whole(), Remote: remoteElsewhere})
			segment := p.recv()
			require.NoError(t, g.Close())
			copy(buf, noise(1, stallSize))
			for ; wire.Opcode(segment) == wire.OpWrite; segment = p.recv() {
				sameBytes(t, make([]byte, len(wire.Payload(segment))), wire.Payload(segment), "the payload")
			}
			require.EqualValues(t, wire.OpTerminate, wire.Opcode(segment))
			s.expect(s.scq, 1, verbs.StatusLocalProtection)
		})
		t.Run("sink", func(t *testing.T) {
			s, p := newRig(t, cfg).scripted()
			g := s.blank(60000)
			buf := g.Bytes()
			write := wire.Write(g.place(), noise(1, len(buf)))
			stream := p.out.Frame(wire.ReadRequest(1, elsewhere, 0, elsewhere), write)
			p.write(stream[:20000])
			p.recv()
			require.NoError(t, g.Close())
			clear(buf)
			p.write(stream[20000:])
			terminated(s, p, invalidSTag, write, wire.EchoTagged)
			sameBytes(t, make([]byte, len(buf)), buf, "the closed region")
		})
	})
}

// churn keeps every kind of work going on a side until its QP or CQ fails. It
// calls running once work has completed.
func churn(s *side, local []verbs.SGE, remote verbs.Remote, running func()) {
	third := len(local[0].Buf) / 3
	part := func(i, n int) []verbs.SGE { return []verbs.SGE{{Buf: local[0].Buf[i*third:][:n], LKey: local[0].LKey}} }
	wrs := []verbs.SendWR{
		{Op: verbs.OpWrite, Flags: verbs.Unsignaled, SGL: part(0, third), Remote: remote.Add(2 * third)},
		{Op: verbs.OpFetchAdd, Flags: verbs.Unsignaled, SGL: part(1, 8), Remote: remote.Add(2 * third)},
		{Op: verbs.OpRead, SGL: part(1, third), Remote: remote},
	}
	defer running()
	for wc := make([]verbs.Completion, 1); wc[0].Status == verbs.StatusOK; running() {
		if _, err := s.qp.PostSend(wrs); err != nil {
			return
		}
		if _, err := s.scq.Wait(s.ctx, wc); err != nil {
			return
		}
	}
}

func TestCloseDuringTraffic(t *testing.T) {
	t.Parallel()
	const size = 3 * 80000
	closers := map[string]func(s *side, g *region) error{
		"MR":       func(_ *side, g *region) error { return g.Close() },
		"QP":       func(s *side, _ *region) error { return s.qp.Close() },
		"Endpoint": func(s *side, _ *region) error { return s.ep.Close() },
		"Drain":    func(s *side, _ *region) error { return s.qp.Drain(s.ctx) },
		"Provider": func(s *side, _ *region) error { return s.p.Close() },
		"Device":   func(s *side, _ *region) error { return emul.Fail(s.dev, io.ErrClosedPipe) },
		"CQ": func(s *side, _ *region) error {
			_ = s.scq.Close() // busy, unless the other closer has been quicker
			if err := s.qp.Close(); err != nil {
				return err
			}
			return s.scq.Close()
		},
	}
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		for name, closer := range closers {
			t.Run(name, func(t *testing.T) {
				a, b := join(newRig(t, cfg), newRig(t, cfg))
				ga, gb := a.blank(size), b.blank(size)
				buf := ga.Bytes()
				var running, all sync.WaitGroup
				running.Add(2)
				for s, g := range map[*side][2]*region{a: {ga, gb}, b: {gb, ga}} {
					local, remote := g[0].whole(), g[1].Remote()
					all.Go(func() { churn(s, local, remote, sync.OnceFunc(running.Done)) })
				}
				running.Wait()
				require.NoError(t, a.qp.Err())

				errs := make(chan error, 2)
				for range cap(errs) {
					go func() { errs <- closer(a, ga) }()
				}
				require.NoError(t, <-errs)
				// The memory is ours again, as the race detector will confirm.
				copy(buf, noise(1, size))
				require.NoError(t, <-errs)
				if name == "QP" || name == "Endpoint" {
					// A destroyed QP gives no completions, so only this wakes the CQ's waiter.
					require.NoError(t, a.scq.Close())
				}
				all.Wait()
				require.Error(t, b.ended())
				require.NoError(t, a.ctx.Err(), "a call stayed blocked")
				sameBytes(t, noise(1, size), buf, "the memory")
			})
		}
	})
}
