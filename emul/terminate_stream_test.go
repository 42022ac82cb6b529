package emul_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// terminated requires that the side sends this Terminate, and nothing after it.
func terminated(s *side, p *peer, code wire.Code, offender []byte, echo int) {
	s.t.Helper()
	p.expect(wire.Terminate(code, offender, echo))
	p.expectFIN()
	requireTerminate(s.t, s.ended(), code, false)
}

// skipTo returns the first segment that does not have this opcode, and how much
// payload came before it.
func (p *peer) skipTo(op byte) (segment []byte, skipped int) {
	for {
		if segment = p.recv(); wire.Opcode(segment) != op {
			return segment, skipped
		}
		skipped += len(wire.Payload(segment))
	}
}

// stalling returns cfg with socket buffers that a message of stallSize overfills.
func stalling(cfg emul.Config) emul.Config {
	cfg.SocketBuffer = 128 << 10
	return cfg
}

const stallSize = 8 << 20

func TestTerminateForMissingReceive(t *testing.T) {
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for _, segment := range [][]byte{
			wire.ULPDU("Send"),
			wire.Send(1, nil),
			wire.Untagged(wire.OpImmediate, 0, 0, 1, 0, eight),
		} {
			s, p := r.scripted()
			p.send(segment)
			terminated(s, p, noBuffer, segment, wire.EchoUntagged)
			require.ErrorContains(t, s.qp.Err(), "receive")
		}
	})
}

func TestTerminateForBadCRC(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		const size = 40001 // with a pad
		for name, at := range map[string]int{"header": 5, "payload": 30000, "pad": 16 + size, "CRC": 16 + size + 6} {
			s, p := r.scripted()
			g := s.blank(size)
			s.postRecv(1, 8)
			fpdu := p.out.Frame(wire.Write(g.place(), noise(1, size)), wire.Send(1, eight))
			fpdu[at] ^= 0x10
			p.write(fpdu)
			terminated(s, p, wire.Code{2, 0, 2}, nil, wire.EchoNone)
			s.expect(s.rcq, 1, verbs.StatusFlushed)
			sameBytes(t, make([]byte, size), g.Bytes(), "the target of a Write with a damaged "+name)
		}
	})
}

// A damaged first FPDU shows as well as a good one that the initiator can receive.
func TestTerminateForDamagedFirstFPDU(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		cfg.HoldFirstSend = true
		s, p, _ := newRig(t, cfg).answer(request(0, 0, 1, 1), verbs.ConnParams{})
		s.post(verbs.SendWR{ID: 1})
		p.write(wire.With(p.out.Frame(writeRTR), 5, 0xFF))
		terminated(s, p, wire.Code{2, 0, 2}, nil, wire.EchoNone)
		s.expect(s.scq, 1, verbs.StatusFlushed)
	})
}

func TestTerminateForBadMarker(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		cfg.Markers, cfg.CRC = true, emul.CRCOff
		s, p := newRig(t, cfg).scripted()
		s.postRecv(1, 1000)
		at := 512 - p.out.Offset
		fpdu := p.out.Frame(wire.Send(1, make([]byte, 1000)))
		fpdu[at+3] += 4
		p.write(fpdu)
		terminated(s, p, wire.Code{2, 0, 3}, nil, wire.EchoNone)
		s.expect(s.rcq, 1, verbs.StatusFlushed)
	})
}

// RFC 5040 §7.1, case 1: the Terminate goes in place of the request.
func TestTerminateForLocalError(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for _, op := range []verbs.Opcode{verbs.OpSend, verbs.OpWrite, verbs.OpWriteImm, verbs.OpRead, verbs.OpFetchAdd} {
			s, p := r.scripted()
			p.sync(1)
			g := s.region(eight)
			s.post(
				verbs.SendWR{ID: 1, SGL: g.whole()},
				verbs.SendWR{ID: 2, Op: op, SGL: []verbs.SGE{{Buf: g.Bytes(), LKey: g.LKey() ^ 1}}},
				verbs.SendWR{ID: 3, SGL: g.whole()})
			p.expect(wire.Send(1, eight))
			terminated(s, p, wire.Code{0, 0, 0}, nil, wire.EchoNone)
			s.expect(s.scq, 1, verbs.StatusOK)
			s.expect(s.scq, 2, verbs.StatusLocalProtection)
			s.expect(s.scq, 3, verbs.StatusFlushed)
		}
	})
}

// RFC 5040 §4.8: the echoed Read Request is advanced past what was served.
func TestTerminateInMidRead(t *testing.T) {
	closeInMidRead := func(t *testing.T, cfg emul.Config, size int) {
		s, p := newRig(t, cfg).scripted()
		g := s.blank(size)
		source := g.place()
		p.send(wire.ReadRequest(1, elsewhere, uint32(size), source))
		served := len(wire.Payload(p.recv()))
		require.NoError(t, g.Close())

		got, more := p.skipTo(wire.OpReadResponse)
		served += more
		rest := wire.ReadRequest(1, elsewhere.Add(served), uint32(size-served), source.Add(served))
		require.Equal(t, wire.Terminate(invalidRKey, rest, wire.EchoRead), got)
		p.expectFIN()
	}
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) { closeInMidRead(t, stalling(cfg), stallSize) })
	if runtime.GOOS == "linux" { // only raw sockets send from the region
		t.Run("framed to its end", func(t *testing.T) {
			closeInMidRead(t, emul.Config{CRC: emul.CRCOff, SocketBuffer: 16 << 10, MSS: 8000}, 240_000)
		})
	}
}

// The FPDU in progress is finished, so that the Terminate can be parsed.
func TestTerminateBehindFullSocket(t *testing.T) {
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, stalling(cfg)).scripted()
		s.post(verbs.SendWR{ID: 1, Op: verbs.OpWrite, SGL: s.blank(stallSize).whole(), Remote: remoteElsewhere})
		p.recv()
		p.send(wire.Send(1, eight))
		requireTerminate(t, s.ended(), noBuffer, false)
		s.expect(s.scq, 1, verbs.StatusFlushed)

		got, _ := p.skipTo(wire.OpWrite)
		require.Equal(t, wire.Terminate(noBuffer, wire.Send(1, eight), wire.EchoUntagged), got)
		p.expectFIN()
	})
}

// Closing a socket with unread data sends a reset, which can destroy a Terminate.
func TestTerminateSurvivesFurtherTraffic(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		offender := wire.Write(elsewhere, make([]byte, 60000))
		for range 16 {
			p.send(offender)
		}
		terminated(s, p, invalidSTag, offender, wire.EchoTagged)
	})
}

func TestTerminateReceived(t *testing.T) {
	hello := wire.ULPDU("Send")
	body := func(b string) []byte { return wire.Untagged(wire.OpTerminate, 0, 2, 1, 0, wire.Hex(b)) }
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for i, c := range []struct {
			segment []byte
			code    wire.Code
		}{
			{wire.ULPDU("Terminate no buffer"), noBuffer},
			{wire.ULPDU("Terminate CRC"), wire.Code{2, 0, 2}},
			{wire.ULPDU("siw Terminate no buffer"), noBuffer},
			{wire.Terminate(wire.Code{0, 2, 8}, hello, wire.EchoUntagged), wire.Code{0, 2, 8}},
			{wire.Terminate(wire.Code{7, 7, 7}, nil, wire.EchoNone), wire.Code{7, 7, 7}},
			{body("1101c000 00"), taggedBounds}, // promises headers that it lacks
			{body("10010700"), sourceBounds},    // siw's form
		} {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				s, p := r.on(t).scripted()
				in := s.postRecv(1, 8)
				s.postRecv(2, 8)
				p.send(wire.Send(1, eight), c.segment, wire.Send(2, eight))
				requireTerminate(t, s.ended(), c.code, true)
				p.expectFIN()
				s.expect(s.rcq, 1, verbs.StatusOK)
				s.expect(s.rcq, 2, verbs.StatusFlushed)
				require.Equal(t, eight, in.Bytes())
			})
		}

		t.Run("truncated", func(t *testing.T) {
			s, p := r.on(t).scripted()
			p.send(body("12"))
			require.NotErrorIs(t, s.ended(), verbs.ErrDisconnected)
			p.expectFIN() // a Terminate is never answered with one
		})
	})
}

// siw puts a Read's size where its MSN should be, here that of the other Read.
func TestTerminateFromSiwNamesTheRead(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		p.sync(1)
		s.post(
			verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: s.blank(1).whole(), Remote: remoteElsewhere},
			verbs.SendWR{ID: 2, Op: verbs.OpRead, SGL: s.blank(1).whole(), Remote: remoteElsewhere.Add(1)})
		first, second := p.recv(), p.recv()
		const headerLen = 18
		echo := slices.Concat(wire.Hex("10010700 001c"), first[:headerLen], second[headerLen:])
		p.send(wire.Untagged(wire.OpTerminate, 0, 2, 1, 0, echo))
		s.expect(s.scq, 1, verbs.StatusFlushed)
		s.expect(s.scq, 2, verbs.StatusRemoteAccess)
	})
}

func TestTerminateRaisesEvent(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for want, segment := range map[verbs.EventType][]byte{
			verbs.EventQPAccessError:  wire.Write(elsewhere, eight),
			verbs.EventQPRequestError: wire.Untagged(12, 0, 0, 1, 0, nil),
			verbs.EventQPFatal:        wire.ULPDU("Terminate CRC"),
		} {
			s, p := r.scripted()
			p.send(segment)
			ev, err := r.dev.NextEvent(r.ctx)
			require.NoError(t, err)
			require.Equal(t, want, ev.Type)
			require.True(t, ev.QP == s.qp)
			require.Equal(t, s.ended(), ev.Err)
		}
	})
}
