package emul_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	p2p      = wire.PeerToPeer
	anyRTR   = wire.SendRTR | wire.WriteRTR | wire.ReadRTR
	maxDepth = 128
)

var (
	sendRTR  = wire.Send(1, nil)
	writeRTR = wire.ULPDU("siw Write RTR")
	readRTR  = wire.ULPDU("Read RTR")
	// readRTRAnswer is the Read Response to readRTR.
	readRTRAnswer = wire.ULPDU("siw Read Response")
)

func legacy(key string, flags, revision byte, private string) []byte {
	return wire.Setup(key, flags, revision, []byte(private))
}

// call has the rig connect to a scripted peer, and returns once the Request is read.
func (r *rig) call(params verbs.ConnParams) (s *side, p *peer, req []byte, connected func() (verbs.Peer, error)) {
	r.t.Helper()
	s, ln := r.listenRaw()
	connected = s.connect(params)
	p = r.newPeer(ln.Accept())
	return s, p, p.readSetup(), connected
}

func TestResponderReplies(t *testing.T) {
	none := verbs.None
	cases := []struct {
		name     string
		tweak    func(*emul.Config)
		params   verbs.ConnParams
		req, rep []byte
		ird, ord int
		rtr      string
	}{
		{name: "stock siw", req: request(0, 0, 1, 1), rep: reply(wire.C, 0, 1, 1), ird: 1, ord: 1},
		{name: "RFC vector", req: wire.Hex(wire.RequestVector), rep: reply(wire.C, p2p|wire.ReadRTR, 16, 16), ird: 16, ord: 16, rtr: "read"},
		{name: "revision 1", req: legacy(wire.RequestKey, wire.C, 1, "hi"), params: verbs.ConnParams{PrivateData: []byte("ho"), IRD: 3, ORD: 5},
			rep: legacy(wire.ReplyKey, wire.C, 1, "ho"), ird: 3, ord: 5},
		{name: "revision 2 without S", req: legacy(wire.RequestKey, 0, 2, ""), rep: legacy(wire.ReplyKey, wire.C, 2, ""), ird: maxDepth, ord: maxDepth},
		{name: "reserved flags and R", req: request(wire.R|0x0F, 0, 1, 1), rep: reply(wire.C, 0, 1, 1), ird: 1, ord: 1},
		{name: "kinds without A", req: request(0, anyRTR, 1, 1), rep: reply(wire.C, 0, 1, 1), ird: 1, ord: 1},
		{name: "depths cross over", req: request(0, 0, 2, 8), rep: reply(wire.C, 0, 8, 2), ird: 8, ord: 2},
		{name: "ORD is capped", req: request(0, 0, 2, 8), params: verbs.ConnParams{ORD: 64}, rep: reply(wire.C, 0, 8, 2), ird: 8, ord: 2},
		{name: "depths above the device's", req: request(0, 0, 1000, 1000), rep: reply(wire.C, 0, maxDepth, maxDepth), ird: maxDepth, ord: maxDepth},
		{name: "fixed ORD", req: request(0, 0, 2, wire.Fixed), params: verbs.ConnParams{IRD: 4}, rep: reply(wire.C, 0, wire.Fixed, 2), ird: 4, ord: 2},
		{name: "fixed IRD", req: request(0, 0, wire.Fixed, 2), params: verbs.ConnParams{ORD: 4}, rep: reply(wire.C, 0, 2, wire.Fixed), ird: 2, ord: 4},
		{name: "prefers a Read RTR", req: request(0, p2p|anyRTR, 1, 1), rep: reply(wire.C, p2p|wire.ReadRTR, 1, 1), ird: 1, ord: 1, rtr: "read"},
		{name: "a Read RTR needs IRD 1", req: request(0, p2p|wire.ReadRTR, 0, 0), params: verbs.ConnParams{IRD: none},
			rep: reply(wire.C, p2p|wire.ReadRTR, 1, 0), ird: 1, rtr: "read"},
		{name: "Send RTR", req: request(0, p2p|wire.SendRTR, 1, 1), rep: reply(wire.C, p2p|wire.SendRTR, 1, 1), ird: 1, ord: 1, rtr: "send"},
		{name: "no common RTR", tweak: func(c *emul.Config) { c.RTR = emul.RTRWrite }, req: request(0, p2p|wire.SendRTR, 1, 1),
			rep: reply(wire.C, p2p|wire.WriteRTR, 1, 1), ird: 1, ord: 1, rtr: "write"},
		{name: "CRC off", tweak: func(c *emul.Config) { c.CRC = emul.CRCOff }, req: request(0, 0, 1, 1), rep: reply(0, 0, 1, 1), ird: 1, ord: 1},
		{name: "CRC off but asked for", tweak: func(c *emul.Config) { c.CRC = emul.CRCOff }, req: request(wire.C, 0, 1, 1), rep: reply(wire.C, 0, 1, 1), ird: 1, ord: 1},
		{name: "markers asked of us", req: request(wire.M, 0, 1, 1), rep: reply(wire.C, 0, 1, 1), ird: 1, ord: 1},
		{name: "markers asked by us", tweak: func(c *emul.Config) { c.Markers = true }, req: request(0, 0, 1, 1), rep: reply(wire.M|wire.C, 0, 1, 1), ird: 1, ord: 1},
	}
	onTCP(t, func(t *testing.T, base emul.Config) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				cfg := base
				if c.tweak != nil {
					c.tweak(&cfg)
				}
				s, p, rep := newRig(t, cfg).answer(c.req, c.params)
				require.Equal(t, c.rep, rep)
				require.Equal(t, verbs.ConnInfo{IRD: c.ird, ORD: c.ord, MPA: verbs.MPAInfo{
					Revision: int(rep[17]), CRC: p.in.CRC, SendMarkers: p.in.Markers, RecvMarkers: p.out.Markers, RTR: c.rtr,
				}}, s.ep.Info())
			})
		}
	})
}

func TestInitiatorRequests(t *testing.T) {
	depths := verbs.ConnParams{IRD: 16, ORD: 16}
	cases := []struct {
		name     string
		tweak    func(*emul.Config)
		params   verbs.ConnParams
		req, rep []byte
		first    []byte // the RTR
		ird, ord int
	}{
		{name: "default", params: depths, req: wire.Hex(wire.RequestVector), rep: reply(wire.C, p2p|wire.ReadRTR, 16, 16), first: readRTR, ird: 16, ord: 16},
		{name: "no ORD", params: verbs.ConnParams{IRD: 16, ORD: verbs.None},
			req: request(wire.C, p2p|wire.ReadRTR, 16, 1), rep: reply(wire.C, p2p|wire.ReadRTR, 1, 16), first: readRTR, ird: 16},
		{name: "Write RTR", tweak: func(c *emul.Config) { c.RTR = emul.RTRWrite }, params: depths,
			req: request(wire.C, p2p|wire.WriteRTR, 16, 16), rep: reply(0, p2p|anyRTR, 4, 2), first: writeRTR, ird: 16, ord: 4},
		{name: "Send RTR", tweak: func(c *emul.Config) { c.RTR = emul.RTRSend | emul.RTRWrite | emul.RTRRead }, params: depths,
			req: request(wire.C, p2p|anyRTR, 16, 16), rep: reply(wire.M, p2p|wire.SendRTR, 16, 16), first: sendRTR, ird: 16, ord: 16},
		{name: "no RTR", tweak: func(c *emul.Config) { c.RTR = emul.NoRTR }, params: depths,
			req: request(wire.C, 0, 16, 16), rep: reply(0, anyRTR, 16, 16), ird: 16, ord: 16},
		{name: "Reply without A", params: depths, req: wire.Hex(wire.RequestVector), rep: reply(0, 0, 16, 16), ird: 16, ord: 16},
		{name: "IRD is raised", tweak: func(c *emul.Config) { c.RTR = emul.NoRTR }, params: depths,
			req: request(wire.C, 0, 16, 16), rep: reply(0, 0, 100, 32), ird: 32, ord: 16},
		{name: "fixed depths", tweak: func(c *emul.Config) { c.FixedDepths = true }, params: verbs.ConnParams{IRD: 3, ORD: 5},
			req: request(wire.C, p2p|wire.ReadRTR, wire.Fixed, wire.Fixed), rep: reply(0, p2p|wire.ReadRTR, wire.Fixed, wire.Fixed), first: readRTR, ird: 3, ord: 5},
		{name: "revision 1", tweak: func(c *emul.Config) { c.Revision, c.Markers, c.CRC = 1, true, emul.CRCOff },
			params: verbs.ConnParams{PrivateData: []byte("hi"), IRD: 3, ORD: 5},
			req:    legacy(wire.RequestKey, wire.M, 1, "hi"), rep: legacy(wire.ReplyKey, wire.C, 1, "ho"), ird: 3, ord: 5},
	}
	onTCP(t, func(t *testing.T, base emul.Config) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				cfg := base
				if c.tweak != nil {
					c.tweak(&cfg)
				}
				s, p, req, connected := newRig(t, cfg).call(c.params)
				require.Equal(t, c.req, req)
				p.agree(c.rep, req)
				p.write(c.rep)
				msn := uint32(1)
				if c.first != nil {
					p.expect(c.first)
				}
				if bytes.Equal(c.first, readRTR) {
					p.send(readRTRAnswer)
				} else if bytes.Equal(c.first, sendRTR) {
					msn++
				}
				_, err := connected()
				require.NoError(t, err)
				require.Equal(t, [2]int{c.ird, c.ord}, [2]int{s.ep.Info().IRD, s.ep.Info().ORD})

				// The RTR gives no completion.
				s.do(verbs.SendWR{ID: 1, SGL: s.region(eight).whole()})
				got, nudged := p.skipTo(wire.OpWrite)
				require.Zero(t, nudged)
				require.Equal(t, wire.Send(msn, eight), got)
			})
		}
	})
}

func TestInitiatorTerminatesSetup(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for _, c := range []struct {
			rep  []byte
			code wire.Code
		}{
			{reply(0, p2p|wire.ReadRTR, 1, maxDepth+1), wire.Code{2, 0, 6}},
			{reply(wire.M, p2p|wire.WriteRTR, 1, 1), wire.Code{2, 0, 7}},
			{reply(0, p2p, 1, 1), wire.Code{2, 0, 7}},
		} {
			s, p, req, connected := r.call(verbs.ConnParams{})
			s.postRecv(1, 8)
			p.agree(c.rep, req)
			p.write(c.rep)
			terminated(s, p, c.code, nil, wire.EchoNone)
			_, err := connected()
			requireTerminate(t, err, c.code, false)
			s.expect(s.rcq, 1, verbs.StatusFlushed)
		}
	})
}

func TestBadRequestGetsNoReply(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for _, req := range [][]byte{
			[]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"),
			[]byte("GET /\r\n"), // shorter than a header, and waiting for an answer
			reply(0, 0, 1, 1),
			legacy(wire.RequestKey, 0, 0, ""),
			legacy(wire.RequestKey, 0, 3, ""),
			legacy(wire.RequestKey, wire.S, 2, "abc"),
			wire.Setup(wire.RequestKey, 0, 1, make([]byte, 513)),
		} {
			p := r.dialRaw()
			p.write(req)
			p.expectDropped()
		}
		r.serves()

		// RFC 6581 §10. Adapters redial only after a reset.
		cfg.Revision = 1
		p := newRig(t, cfg).dialRaw()
		p.write(request(0, 0, 1, 1))
		require.True(t, p.expectDropped(), "a reset")
	})
}

func TestBadReplyFailsConnect(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for _, rep := range [][]byte{
			[]byte("HTTP/1.1 400 Bad Request\r\n\r\n"),
			[]byte("\x1b[2J\r\n"),
			request(0, 0, 1, 1),
			legacy(wire.ReplyKey, 0, 0, ""),
			legacy(wire.ReplyKey, 0, 3, ""),
			legacy(wire.ReplyKey, wire.S, 2, "abc"),
			wire.Setup(wire.ReplyKey, 0, 1, make([]byte, 513)),
		} {
			s, p, _, connected := r.call(verbs.ConnParams{})
			p.write(rep)
			_, err := connected()
			require.ErrorIs(t, err, verbs.ErrProtocol, "%q", rep)
			require.NotContains(t, err.Error(), "\x1b")
			require.ErrorIs(t, s.ended(), verbs.ErrProtocol)
			p.expectDropped()
		}
	})
}

func TestLargestPrivateDataIsReceived(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		p := r.dialRaw()
		for _, b := range request(0, 0, 3, wire.Fixed, noise(1, 508)...) {
			p.write([]byte{b})
		}
		require.Equal(t, verbs.Peer{PrivateData: noise(1, 508), IRD: 3, ORD: verbs.None}, r.next().Peer())

		r.dialRaw().write(wire.Setup(wire.RequestKey, 0, 1, noise(2, 512)))
		require.Equal(t, verbs.Peer{PrivateData: noise(2, 512), IRD: verbs.None, ORD: verbs.None}, r.next().Peer())
	})
}

func TestRejectOnTheWire(t *testing.T) {
	busy := []byte("busy")
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for _, c := range [][2][]byte{
			{request(0, p2p|wire.WriteRTR|wire.ReadRTR, 2, 2), reply(wire.R|wire.C, p2p|wire.ReadRTR, 2, 2, busy...)},
			{legacy(wire.RequestKey, 0, 1, ""), legacy(wire.ReplyKey, wire.R|wire.C, 1, "busy")},
		} {
			p := r.dialRaw()
			p.write(c[0])
			require.NoError(t, r.next().Reject(busy))
			require.Equal(t, c[1], p.readSetup())
			p.expectFIN()
		}

		_, p, _, connected := r.call(verbs.ConnParams{})
		p.write(reply(wire.R, 0, 5, 300, busy...))
		_, err := connected()
		var rejected *verbs.RejectError
		require.ErrorAs(t, err, &rejected)
		require.Equal(t, verbs.Peer{PrivateData: busy, IRD: 5, ORD: 300}, rejected.Peer)
		p.expectDropped()
	})
}

func TestRedialWithRevision1(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		for _, hangUp := range []func(*peer){(*peer).reset, (*peer).closeWrite} {
			r := newRig(t, cfg)
			s, ln := r.listenRaw()
			connected := s.connect(verbs.ConnParams{PrivateData: []byte("hi")})
			p := r.newPeer(ln.Accept())
			require.Equal(t, request(wire.C, p2p|wire.ReadRTR, maxDepth, maxDepth, 'h', 'i'), p.readSetup())
			hangUp(p)
			p = r.newPeer(ln.Accept())
			require.Equal(t, legacy(wire.RequestKey, wire.C, 1, "hi"), p.readSetup())
			p.write(legacy(wire.ReplyKey, 0, 1, "ho"))
			got, err := connected()
			require.NoError(t, err)
			require.Equal(t, verbs.Peer{PrivateData: []byte("ho"), IRD: verbs.None, ORD: verbs.None}, got)
			require.Equal(t, verbs.MPAInfo{Revision: 1, CRC: true}, s.ep.Info().MPA)
		}
	})

	// A further dial would wait in the backlog, and Connect would time out.
	for noRedial, dials := range map[bool]int{false: 2, true: 1} {
		inBubble(t, func(t *testing.T, cfg emul.Config) {
			cfg.NoRedial = noRedial
			r := newRig(t, cfg)
			s, ln := r.listenRaw()
			start := time.Now()
			connected := s.connect(verbs.ConnParams{})
			for range dials {
				p := r.newPeer(ln.Accept())
				p.readSetup()
				p.reset()
			}
			_, err := connected()
			require.Error(t, err)
			require.Zero(t, time.Since(start))
		})
	}
}

// Each RTR opens the responder's gate, at once, and is hidden from the application.
func TestResponderWaitsForRTR(t *testing.T) {
	for kind, rtr := range map[uint32][]byte{wire.SendRTR: sendRTR, wire.WriteRTR: writeRTR, wire.ReadRTR: readRTR} {
		inBubble(t, func(t *testing.T, cfg emul.Config) {
			s, p, _ := newRig(t, cfg).answer(request(wire.M, p2p|kind, 1, 1), verbs.ConnParams{})
			in := s.postRecv(1, 8)
			s.post(verbs.SendWR{ID: 2, SGL: s.region(eight).whole()})
			p.expectSilence(time.Second)
			s.expectEmpty(s.scq)

			start, msn := time.Now(), uint32(1)
			p.send(rtr)
			switch kind {
			case wire.ReadRTR:
				p.expect(readRTRAnswer)
			case wire.SendRTR:
				msn++
			}
			p.expect(wire.Send(1, eight))
			require.Zero(t, time.Since(start))
			p.send(wire.Send(msn, eight))
			s.expect(s.rcq, 1, verbs.StatusOK)
			require.Equal(t, eight, in.Bytes())
		})
	}
}

// Stock siw sends no RTR, and fails on bytes that follow the Reply too soon.
func TestResponderHoldsFirstSend(t *testing.T) {
	const hold = 100 * time.Millisecond
	for _, c := range []struct {
		strict bool
		speak  time.Duration // when the initiator first speaks; zero for never
		want   time.Duration
	}{
		{false, 0, hold},
		{false, hold / 2, hold / 2},
		{true, time.Minute, time.Minute},
	} {
		for _, req := range [][]byte{request(wire.M, 0, 1, 1), legacy(wire.RequestKey, 0, 1, "")} {
			inBubble(t, func(t *testing.T, cfg emul.Config) {
				cfg.HoldFirstSend = c.strict
				s, p, _ := newRig(t, cfg).answer(req, verbs.ConnParams{})
				start := time.Now()
				s.post(verbs.SendWR{SGL: s.region(eight).whole()})
				if c.speak != 0 {
					fpdu := p.out.Frame(writeRTR)
					p.write(fpdu[:len(fpdu)-1]) // not yet a valid FPDU
					p.expectSilence(c.speak)
					p.write(fpdu[len(fpdu)-1:])
				}
				p.expect(wire.Send(1, eight))
				require.Equal(t, c.want, time.Since(start))
			})
		}
	}
}

// siw can leave a quick first FPDU unread until more data arrives.
func TestInitiatorNudgesUnansweredRTR(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		_, p, req, connected := newRig(t, cfg).call(verbs.ConnParams{})
		rep := reply(0, p2p|wire.ReadRTR, 1, 1)
		p.agree(rep, req)
		p.write(rep)
		p.expect(readRTR)
		start := time.Now()
		p.expect(writeRTR)
		require.Less(t, time.Since(start), time.Second)
		p.send(readRTRAnswer)
		_, err := connected()
		require.NoError(t, err)
		p.expectSilence(time.Minute)
	})
}

// With no Read RTR, silence may be lawful, so one nudge must do.
func TestInitiatorNudgesSilentResponderOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		s, p, req, connected := newRig(t, cfg).call(verbs.ConnParams{})
		rep := reply(0, 0, 1, 1)
		p.agree(rep, req)
		p.write(rep)
		_, err := connected()
		require.NoError(t, err)
		p.expectSilence(time.Minute)
		s.post(verbs.SendWR{})
		p.expect(wire.Send(1, nil), writeRTR)
		p.expectSilence(time.Minute)
	})
}

// Stock siw does not hold back its first Send.
func TestFPDUBehindReply(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		s, p, req, connected := newRig(t, cfg).call(verbs.ConnParams{})
		in := s.postRecv(1, 8)
		rep := reply(0, 0, 1, 1)
		p.agree(rep, req)
		p.write(append(rep, p.out.Frame(wire.Send(1, eight))...))
		_, err := connected()
		require.NoError(t, err)
		s.expect(s.rcq, 1, verbs.StatusOK)
		require.Equal(t, eight, in.Bytes())
	})
}

func TestMarkersEachWay(t *testing.T) {
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		for _, theirs := range []byte{0, wire.M} {
			for _, cfg.Markers = range []bool{false, true} {
				t.Run(fmt.Sprintf("send=%t,receive=%t", theirs != 0, cfg.Markers), func(t *testing.T) {
					// Private data must not count towards the markers' positions.
					s, p, _ := newRig(t, cfg).answer(request(theirs, 0, 1, 1, 1, 2, 3), verbs.ConnParams{PrivateData: []byte{1}})
					for i, size := range []int{484, 0, 456, 488, 1, 1000, 508, 150001} {
						msn, data := uint32(i+1), noise(byte(i), size)
						in := s.postRecv(1, size+1)
						p.send(wire.Split(wire.Send(msn, data), 64000)...)
						require.EqualValues(t, size, s.expect(s.rcq, 1, verbs.StatusOK).Length)
						sameBytes(t, data, in.Bytes()[:size], "the message")
						s.post(verbs.SendWR{ID: 2, SGL: in.sgl(0, size)})
						p.expectMessage(wire.Send(msn, data))
						s.expect(s.scq, 2, verbs.StatusOK)
					}
				})
			}
		}
	})
}

func TestCRCIsAskedForByDefault(t *testing.T) {
	asks := func(t *testing.T, cfg emul.Config) bool {
		cfg.CRC = emul.CRCAuto
		_, _, rep := newRig(t, cfg).answer(request(0, 0, 1, 1), verbs.ConnParams{})
		return rep[16]&wire.C != 0
	}
	onTCP(t, func(t *testing.T, cfg emul.Config) { require.True(t, asks(t, cfg)) })
	inBubble(t, func(t *testing.T, cfg emul.Config) { require.True(t, asks(t, cfg)) })
}
