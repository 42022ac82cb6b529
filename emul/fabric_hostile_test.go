package emul_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/ib"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// onPort runs a test in a bubble, with a QP whose port strangers can reach. That port
// must still serve a good peer afterwards.
func onPort(t *testing.T, maxHandshakes int, test func(t *testing.T, s *side)) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		cfg.MaxHandshakes = maxHandshakes
		r := newRig(t, cfg)
		test(t, r.numbered(nil, verbs.QPConfig{}))
		ping(joinByNumber(newRig(t, cfg), r, verbs.QPParams{}))
	}))
}

func TestPortDropsSilentClients(t *testing.T) {
	for _, said := range [][]byte{nil, shareFrame(0, false)[:30], shareFrame(0, false)} { // the last owes a second Request
		onPort(t, 0, func(t *testing.T, s *side) {
			p, start := s.dialPort(), time.Now()
			p.write(said)
			p.expectEnd()
			require.Equal(t, 10*time.Second, time.Since(start))
		})
	}
}

func TestPortDropsStrangersAtOnce(t *testing.T) {
	onPort(t, 0, func(t *testing.T, s *side) {
		start := time.Now()
		for _, said := range [][]byte{[]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"), wire.Hex(wire.RequestVector)} {
			p := s.dialPort()
			p.write(said)
			p.expectEnd()
		}
		for _, spoil := range []func(fpdu []byte) []byte{
			func(fpdu []byte) []byte { fpdu[len(fpdu)-1]++; return fpdu },
			func([]byte) []byte { return framed([]byte("short")) },
		} {
			p := s.intrude(0)
			p.write(spoil(p.to(s, sendOnly(0))))
			p.expectEnd()
		}
		require.Zero(t, time.Since(start))
	})
}

func TestPortBoundsHandshakesAndUnusedStreams(t *testing.T) {
	const most = 4
	for _, open := range []func(*side, int) *scriptedPort{func(s *side, _ int) *scriptedPort { return s.dialPort() }, (*side).intrude} {
		onPort(t, most, func(t *testing.T, s *side) {
			a, b := joinByNumber(newRig(t, s.cfg), s.rig, verbs.QPParams{})
			ping(a, b)
			time.Sleep(time.Second)
			start := time.Now()
			var strangers []*scriptedPort
			for i := range 3 * most {
				strangers = append(strangers, open(s, i))
				synctest.Wait()
			}
			for _, p := range strangers[:2*most] {
				p.expectEnd()
			}
			require.Zero(t, time.Since(start))
			ping(b, a)
		})
	}
}

func TestStrangerThatSendsAndNeverReads(t *testing.T) {
	onPort(t, 0, func(t *testing.T, s *side) {
		p := s.intrude(0)
		var burst []byte
		for range 256 {
			p.attempt++
			burst = append(burst, p.to(s, sendOnly(0))...)
		}
		for sent := 0; ; sent += len(burst) {
			if _, err := p.conn.Write(burst); err != nil {
				break
			}
			require.Less(t, sent, 5<<20, "each refusal is longer than its request")
		}
	})
}

func TestStrangerCannotReachAConnectedQP(t *testing.T) {
	onPort(t, 0, func(t *testing.T, s *side) {
		peer := s.scriptedPort(verbs.QPParams{})
		target := s.blank(4)
		write := ib.Packet{Opcode: ib.RC.Op(ib.WriteOnly), Addr: uint64(target.Remote().Addr), RKey: uint32(target.Remote().RKey), Length: 4, Payload: []byte("evil")}
		p := s.intrude(0)
		for _, p.addr = range []verbs.QPAddr{{GID: peer.addr.GID, Num: peer.addr.Num + 1}, {GID: verbs.GID{0x20, 0x01, 0x0D, 0xB8}, Num: peer.addr.Num}} {
			p.write(p.to(s, write))
			p.expect(0, ib.NakSequence)
		}
		require.Equal(t, make([]byte, 4), target.Bytes())
		peer.write(peer.to(s, write))
		peer.expect(0, ib.Ack)
	})
}

func TestFabricReadFloodEndsTheQP(t *testing.T) {
	onPort(t, 0, func(t *testing.T, s *side) {
		p, source := s.scriptedPort(verbs.QPParams{IRD: 4}), s.blank(1<<20).Remote()
		for i := range ib.PSN(100) {
			p.write(p.to(s, ib.Packet{Opcode: ib.RC.Op(ib.ReadRequest), PSN: i * 256, Addr: uint64(source.Addr), RKey: uint32(source.RKey), Length: 1 << 20}))
		}
		synctest.Wait()
		_, got := p.recv()
		for ; got.Opcode != ib.RC.Op(ib.Acknowledge); _, got = p.recv() {
			require.Less(t, got.PSN, ib.PSN(5*256))
		}
		require.Equal(t, ib.NakInvalidRequest, got.Syndrome)
		synctest.Wait()
		require.ErrorContains(t, s.qp.Err(), "IRD")
	})
}

func TestPeersReasonStaysText(t *testing.T) {
	onPort(t, 0, func(t *testing.T, s *side) {
		p := s.scriptedPort(verbs.QPParams{})
		s.post(verbs.SendWR{ID: 1})
		e, request := p.recv()
		nak := ackOf(request.PSN)
		p.attempt, nak.Syndrome, nak.Payload = e.Attempt, ib.NakAccess, bytes.Repeat([]byte("\x1b[2J\n"), 5000)
		p.write(p.to(s, nak))
		wc := s.expect(s.scq, 1, verbs.StatusRemoteAccess)
		require.NotRegexp(t, `[\x00-\x1f]`, wc.Err().Error())
		require.Less(t, len(wc.Err().Error()), 1000)
	})
}

// fuzzStep is how a script describes one packet, by small numbers that often fit.
type fuzzStep struct {
	Opcode, PSN, Attempt, Syndrome, Key uint8
	Offset, Length, Payload             uint16
	// One byte of the ULPDU is changed by this much.
	At, Flip uint8
}

// The QP has receives and requests in progress. Whatever comes, each completes once and in
// order, no memory changes that was not granted, and other QPs carry on.
func FuzzFabricStream(f *testing.F) {
	for op := range uint8(ib.SendOnlyInvalidate + 1) {
		for kind, service := range []ib.Service{ib.RC, ib.UC, ib.UD} {
			first := fuzzStep{Opcode: uint8(service) | op, Syndrome: uint8(ib.Ack), Length: 8, Payload: 8}
			second := fuzzStep{Opcode: first.Opcode + 1, PSN: 1, Syndrome: uint8(ib.RNR), Length: 8192, Payload: 4096}
			if script, _ := binary.Append(nil, binary.BigEndian, []fuzzStep{first, second}); ib.Opcode(first.Opcode).Traits() != 0 {
				f.Add(uint8(kind), script)
			}
		}
	}
	answers, _ := binary.Append(nil, binary.BigEndian, []fuzzStep{ // to the requests of fuzzFabric
		{Opcode: uint8(ib.Acknowledge), PSN: 4},
		{Opcode: uint8(ib.ReadResponseFirst), PSN: 5, Payload: 4096},
		{Opcode: uint8(ib.ReadResponseLast), PSN: 6, Payload: 4096},
		{Opcode: uint8(ib.AtomicAcknowledge), PSN: 7},
	})
	f.Add(uint8(verbs.RC), answers)
	f.Fuzz(func(t *testing.T, kind uint8, script []byte) {
		inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) { fuzzFabric(newRig(t, cfg), verbs.QPType(kind%3), script) }))
	})
}

func fuzzFabric(r *rig, kind verbs.QPType, script []byte) {
	const size, requests = 16 << 10, 4
	s := r.numbered(nil, verbs.QPConfig{Type: kind})
	var p *scriptedPort
	open, private := s.blank(size), r.register(s.pd, make([]byte, size), 0, verbs.LocalWrite)
	work := []verbs.SendWR{{SGL: open.sgl(0, 8)}, {Op: verbs.OpWrite, SGL: open.whole()}, {}, {}}
	if kind == verbs.UD {
		p = r.numbered(nil, verbs.QPConfig{}).scriptedPort(verbs.QPParams{})
		work = slices.Repeat([]verbs.SendWR{{Dest: s.destOf(p.addr)}}, requests)
	} else if p = s.scriptedPort(verbs.QPParams{PSN: verbs.None}); kind == verbs.RC {
		work[2], work[3] = verbs.SendWR{Op: verbs.OpRead, SGL: open.sgl(0, 8192)}, verbs.SendWR{Op: verbs.OpFetchAdd, SGL: open.sgl(0, 8)}
	}
	for i := range work {
		work[i].ID = uint64(i)
		s.postRecv(uint64(i), 64<<(2*i))
	}
	s.post(work...)
	first, _ := p.recv()
	go func() { _, _ = io.Copy(io.Discard, p.in) }()

	remotes := []verbs.Remote{open.Remote(), private.Remote(), {RKey: open.Remote().RKey ^ 1}}
	for step := new(fuzzStep); ; {
		n, err := binary.Decode(script, binary.BigEndian, step)
		if err != nil {
			break
		}
		remote := remotes[int(step.Key)%len(remotes)]
		packet := ib.Packet{
			Opcode: ib.Opcode(step.Opcode), PSN: ib.PSN(step.PSN), Syndrome: ib.Syndrome(step.Syndrome), QKey: uint32(verbs.DefaultQKey),
			RKey: uint32(remote.RKey), Imm: uint32(remote.RKey), Addr: uint64(remote.Addr) + uint64(int16(step.Offset)), Length: uint32(step.Length),
			Data: 1, Payload: bytes.Repeat([]byte{0xEE}, int(step.Payload)%(size+100)),
		}
		script, p.attempt = script[n:], first.Attempt+step.Attempt
		ulpdu := p.ulpdu(0, s.qp.Addr(), packet)
		ulpdu[int(step.At)%len(ulpdu)] ^= step.Flip
		if _, err = p.conn.Write(framed(ulpdu)); err != nil {
			break
		}
		time.Sleep(time.Millisecond)
	}

	require.NoError(r.t, s.qp.Drain(s.ctx))
	for _, cq := range []verbs.CQ{s.scq, s.rcq} {
		got := collect(s, cq, -1)
		require.Len(r.t, got, requests)
		for i, wc := range got {
			require.EqualValues(r.t, i, wc.ID)
		}
	}
	sameBytes(r.t, make([]byte, size), private.Bytes(), "a region with no remote rights")
	ping(joinByNumber(r, r, verbs.QPParams{}))
}

func TestWrongAnswerToAReadIsABadResponse(t *testing.T) {
	response := func(op ib.Operation, psn ib.PSN, bytes int) ib.Packet {
		return ib.Packet{Opcode: ib.RC.Op(op), PSN: psn, Syndrome: ib.Ack, Payload: noise(1, bytes)}
	}
	for _, answer := range []ib.Packet{
		ackOf(0), response(ib.AtomicAcknowledge, 0, 0), response(ib.ReadResponseOnly, 0, 4999), response(ib.ReadResponseOnly, 0, 5001),
		response(ib.ReadResponseLast, 1, 904), response(ib.ReadResponseFirst, 1, 4096),
	} {
		onPort(t, 0, func(t *testing.T, s *side) {
			p, sink := s.scriptedPort(verbs.QPParams{PSN: verbs.None}), s.blank(5000)
			s.post(verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: sink.whole()})
			e, _ := p.recv()
			p.attempt = e.Attempt
			p.write(p.to(s, answer))
			s.expect(s.scq, 1, verbs.StatusBadResponse)
			sameBytes(t, make([]byte, 5000), sink.Bytes(), "the sink")
		})
	}
}
