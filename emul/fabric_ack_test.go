package emul_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// A QP that ends writes at once, and so ends the hold on acknowledgements.
func TestAckIsSentThoughAnotherQPEndedInTheSameRead(t *testing.T) {
	onTCP(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		s, doomed := r.numbered(nil, verbs.QPConfig{}), r.numbered(nil, verbs.QPConfig{})
		p := s.scriptedPort(verbs.QPParams{})
		second := p.addr
		second.Num++
		doomed.connectTo(second, verbs.QPParams{})
		s.postRecv(0, 1)
		s.postRecv(1, 1)
		noKey := ib.Packet{Opcode: ib.RC.Op(ib.WriteOnly), Length: 1, Payload: []byte{1}}
		p.write(p.to(s, sendOnly(0)), framed(p.ulpdu(1, doomed.qp.Addr(), noKey)), p.to(s, sendOnly(1)))
		for _, got := p.recv(); got.PSN != 1; _, got = p.recv() {
			require.Zero(t, got.PSN)
		}
	}))
}

// A response has the attempt number of the QP that it is for, which says nothing of the peer's.
func TestLateAckAfterResetHidesNoRequest(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		s := newRig(t, cfg).numbered(nil, verbs.QPConfig{})
		p := s.scriptedPort(verbs.QPParams{})
		s.post(verbs.SendWR{})
		e, request := p.recv()
		require.NoError(t, s.qp.Reset())
		p.attempt = e.Attempt
		p.write(p.to(s, ackOf(request.PSN)))
		p.sync(s)

		s.connectTo(p.addr, verbs.QPParams{})
		s.postRecv(1, 1)
		p.attempt = e.Attempt
		p.write(p.to(s, sendOnly(0)))
		p.expect(0, ib.Ack)
	}))
}

// Attempt numbers wrap, so a new connection can have that of one which was refused.
func TestResetForgetsARefusedAttempt(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		s := newRig(t, cfg).numbered(nil, verbs.QPConfig{})
		p := s.scriptedPort(verbs.QPParams{})
		p.write(p.to(s, sendOnly(0)))
		_, nak := p.recv()
		require.False(t, nak.Syndrome.IsAck())
		require.NoError(t, s.qp.Reset())

		s.connectTo(p.addr, verbs.QPParams{})
		s.postRecv(1, 1)
		p.write(p.to(s, sendOnly(0)))
		p.expect(0, ib.Ack)
	}))
}

// The first packet was on its way when the peer was reset. Its NAK would make the peer
// send again what has been carried out.
func TestNakIsNotSentForALaterAttempt(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		s := newRig(t, cfg).numbered(nil, verbs.QPConfig{})
		p := s.scriptedPort(verbs.QPParams{})
		s.postRecv(1, 1)
		stale := p.to(s, sendOnly(1))
		p.attempt++
		p.write(stale, p.to(s, sendOnly(0)))
		p.expect(0, ib.Ack)
		p.sync(s)
	}))
}

func TestRefuseHookSeesOnlyMessagesThatHaveAReceive(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		var asked, hazards int
		cfg.Hooks = []emul.Hooks{{Refuse: func(verbs.QP) bool { asked++; return true }, Hazard: func(verbs.QP, emul.Hazard) { hazards++ }}}
		r := newRig(t, cfg)
		for receives := range 2 {
			a, b := joinByNumber(r, r, verbs.QPParams{RNRRetryCount: verbs.None})
			if receives > 0 {
				b.postRecv(1, 1)
			}
			a.post(verbs.SendWR{ID: 2})
			a.expect(a.scq, 2, verbs.StatusRNRRetryExceeded)
			require.Equal(t, receives, asked)
			require.Equal(t, 1, hazards, "a refusal by the hook is not the program's fault")
		}
	}))
}

func TestPeerThatChangesStreamsAndNeverReads(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		cfg.Network = emultest.NewNetwork(emultest.NetworkConfig{Buffer: 256})
		s := newRig(t, cfg).numbered(nil, verbs.QPConfig{})
		streams := [2]*scriptedPort{s.scriptedPort(verbs.QPParams{}), s.intrude(0)}
		streams[1].addr = streams[0].addr
		for psn := range ib.PSN(40_000) {
			p := streams[psn%2]
			if _, err := p.conn.Write(p.to(s, ib.Packet{Opcode: ib.RC.Op(ib.WriteOnly), PSN: psn})); err != nil {
				return
			}
			synctest.Wait()
		}
		t.Fatal("both streams are still open")
	}))
}

// After each of these the program may never call again, or its QP may be gone.
func TestWhatIsOwedIsAcknowledged(t *testing.T) {
	for name, act := range map[string]func(*side) error{
		"empty poll": func(s *side) error { s.expectEmpty(s.rcq); return nil },
		"arm":        func(s *side) error { return s.rcq.Arm(verbs.NotifyAll) },
		"reset":      func(s *side) error { return s.qp.Reset() },
		"drain":      func(s *side) error { return s.qp.Drain(s.ctx) },
		"destroy":    func(s *side) error { return s.qp.Close() },
		"exit":       func(s *side) error { return s.p.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onSockets(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
				r := newRig(t, cfg)
				channel, err := r.dev.CreateCompChannel()
				require.NoError(t, err)
				cq, err := r.dev.CreateCQ(verbs.CQConfig{Channel: channel})
				require.NoError(t, err)
				a, b := newRig(t, cfg).numbered(nil, verbs.QPConfig{}), r.numbered(nil, verbs.QPConfig{RecvCQ: cq})
				connectBoth(a, b, verbs.QPParams{})
				b.postRecv(1, 1)
				a.post(verbs.SendWR{ID: 2})
				for n := 0; n == 0; {
					n, err = cq.Poll(make([]verbs.Completion, 1))
					require.NoError(t, errors.Join(err, r.ctx.Err()))
				}
				require.NoError(t, act(b))
				require.EqualValues(t, 1, b.counters().Sent.Acks, "it must not be left to the driver")
				a.expect(a.scq, 2, verbs.StatusOK)
			}))
		})
	}
}

func TestAckIsSentWhileTheProgramDoesNothing(t *testing.T) {
	onTCP(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		a, b := joinByNumber(newRig(t, cfg), newRig(t, cfg), verbs.QPParams{})
		b.postRecv(1, 1)
		a.do(verbs.SendWR{})
	}))
}
