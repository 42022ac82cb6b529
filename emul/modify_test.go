package emul_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// neededAttrs has, for each type of QP and each state up to RTS, the attributes that
// ibv_modify_qp(3) requires in order to enter it.
var neededAttrs = func() [3][4]emul.QPAttrMask {
	const (
		port = emul.AttrPKeyIndex | emul.AttrPort
		path = emul.AttrRoute | emul.AttrMTU | emul.AttrDestQP | emul.AttrRecvPSN
	)
	return [3][4]emul.QPAttrMask{
		verbs.RC: {0, port | emul.AttrAccess, path | emul.AttrIRD | emul.AttrRNRTimer,
			emul.AttrSendPSN | emul.AttrTimeout | emul.AttrRetryCount | emul.AttrRNRRetryCount | emul.AttrORD},
		verbs.UC: {0, port | emul.AttrAccess, path, emul.AttrSendPSN},
		verbs.UD: {0, port | emul.AttrQKey, 0, emul.AttrSendPSN},
	}
}()

// attrFor has good values for reaching a QP of this host.
func attrFor(peer *side, state verbs.QPState) emul.QPAttr {
	return emul.QPAttr{
		State: state, Port: 1, QKey: 7, MTU: 1024, DestQP: peer.qp.Num(), IRD: 4, ORD: 4, Access: verbs.RemoteRead | verbs.RemoteWrite,
		Timeout: 14, RetryCount: 7, RNRRetryCount: 7, RNRTimer: 12, Route: emul.AHAttr{Global: true, GID: localhost.As16(), GIDIndex: 3},
	}
}

func (r *rig) unattached(kind verbs.QPType) *side {
	return r.furnish(emul.NewQP, nil, verbs.QPConfig{Type: kind, SendDepth: 4, RecvDepth: 4})
}

func (s *side) modify(attr emul.QPAttr, mask emul.QPAttrMask) {
	s.t.Helper()
	require.NoError(s.t, emul.ModifyQP(s.qp, attr, mask|emul.AttrState))
}

// bringUp takes a QP from RESET to any state.
func (s *side) bringUp(peer *side, to verbs.QPState) {
	s.t.Helper()
	for state := verbs.QPInit; state <= min(to, verbs.QPReadyToSend); state++ {
		s.modify(attrFor(peer, state), neededAttrs[s.qp.Config().Type][state])
	}
	switch to {
	case verbs.QPSendError:
		wr := verbs.SendWR{SGL: []verbs.SGE{{Buf: make([]byte, 1)}}}
		if s.qp.Config().Type == verbs.UD {
			wr.Dest = s.destOf(verbs.QPAddr{GID: localhost.As16(), Num: peer.qp.Num()})
		}
		s.post(wr)
		s.expect(s.scq, 0, verbs.StatusLocalProtection)
	case verbs.QPSendDrain, verbs.QPError:
		s.modify(emul.QPAttr{State: to}, 0)
	}
	s.requireState(to)
}

// events takes the events that the device has raised. It needs a bubble.
func (r *rig) events() (all []verbs.EventType) {
	ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
	defer cancel()
	for {
		ev, err := r.dev.NextEvent(ctx)
		if err != nil {
			return all
		}
		all = append(all, ev.Type)
	}
}

func TestModifyQPAllowsOnlyTheStepsOfVerbs(t *testing.T) {
	allowed := map[string]string{
		"RESET": "RESET INIT", "INIT": "RESET INIT RTR ERR", "RTR": "RESET RTS ERR", "RTS": "RESET RTS SQD ERR",
		"SQD": "RESET RTS SQD ERR", "SQE": "RESET RTS ERR", "ERR": "RESET ERR",
	}
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for kind := range verbs.UD + 1 {
			for from := range verbs.QPError + 1 {
				if kind == verbs.RC && from == verbs.QPSendError {
					continue
				}
				var reached []any
				for to := range verbs.QPError + 2 {
					s, mask := r.unattached(kind), emul.AttrState
					if s.bringUp(s, from); to == from+1 && to <= verbs.QPReadyToSend {
						mask |= neededAttrs[kind][to]
					}
					if err := emul.ModifyQP(s.qp, attrFor(s, to), mask); err != nil {
						require.ErrorIs(t, err, verbs.ErrInvalid)
						require.ErrorContains(t, err, fmt.Sprintf("from %v to %v", from, to))
						s.requireState(from)
					} else {
						reached = append(reached, to)
						s.requireState(to)
					}
				}
				require.Equal(t, allowed[from.String()]+"\n", fmt.Sprintln(reached...), "%v from %v", kind, from)
			}
		}
	}))
}

func TestModifyQPChecksEachAttribute(t *testing.T) {
	const (
		alternate = emul.AttrAlternatePath
		running   = emul.AttrCurrentState | emul.AttrAccess | alternate | emul.AttrMigration
	)
	optional := [3][4]emul.QPAttrMask{
		verbs.RC: {2: alternate | emul.AttrAccess | emul.AttrPKeyIndex, 3: running | emul.AttrRNRTimer},
		verbs.UC: {2: alternate | emul.AttrAccess | emul.AttrPKeyIndex, 3: running},
		verbs.UD: {2: emul.AttrPKeyIndex | emul.AttrQKey, 3: emul.AttrCurrentState | emul.AttrQKey},
	}
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for kind := range verbs.UD + 1 {
			for to := verbs.QPInit; to <= verbs.QPReadyToSend; to++ {
				for bit := emul.AttrCurrentState; bit <= emul.AttrDestQP<<1; bit <<= 1 {
					s, need := r.unattached(kind), neededAttrs[kind][to]
					s.bringUp(s, to-1)
					attr := attrFor(s, to)
					attr.CurrentState = to - 1
					switch err := emul.ModifyQP(s.qp, attr, emul.AttrState|need^bit); {
					case need&bit != 0:
						require.ErrorContains(t, err, "needs "+bit.String()+" too")
					case optional[kind][to]&bit == 0:
						require.ErrorContains(t, err, "takes no "+bit.String())
					default:
						require.NoError(t, err, "%v to %v with %v", kind, to, bit)
					}
				}
			}
		}
	}))
}

func TestModifyQPRefusesBadValuesAndChangesNothing(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for _, tc := range []struct {
			to    verbs.QPState
			named string
			spoil func(*emul.QPAttr)
		}{
			{verbs.QPInit, "IBV_QP_PORT", func(a *emul.QPAttr) { a.Port = 2 }},
			{verbs.QPInit, "IBV_QP_PKEY_INDEX", func(a *emul.QPAttr) { a.PKeyIndex = 1 }},
			{verbs.QPReadyToReceive, "path MTU", func(a *emul.QPAttr) { a.MTU = 1500 }},
			{verbs.QPReadyToReceive, "path MTU", func(a *emul.QPAttr) { a.MTU = 0 }},
			{verbs.QPReadyToReceive, "0x1000000", func(a *emul.QPAttr) { a.DestQP = 1 << 24 }},
			{verbs.QPReadyToReceive, "IBV_QP_MAX_DEST_RD_ATOMIC", func(a *emul.QPAttr) { a.IRD = 129 }},
			{verbs.QPReadyToReceive, "IBV_QP_MIN_RNR_TIMER", func(a *emul.QPAttr) { a.RNRTimer = 32 }},
			{verbs.QPReadyToReceive, "GID index", func(a *emul.QPAttr) { a.Route.GIDIndex = 4 }},
			{verbs.QPReadyToReceive, "global route", func(a *emul.QPAttr) { a.Route.Global = false }},
			{verbs.QPReadyToSend, "IBV_QP_TIMEOUT", func(a *emul.QPAttr) { a.Timeout = 32 }},
			{verbs.QPReadyToSend, "IBV_QP_RETRY_CNT", func(a *emul.QPAttr) { a.RetryCount = 8 }},
			{verbs.QPReadyToSend, "IBV_QP_RNR_RETRY", func(a *emul.QPAttr) { a.RNRRetryCount = 8 }},
			{verbs.QPReadyToSend, "IBV_QP_MAX_QP_RD_ATOMIC", func(a *emul.QPAttr) { a.ORD = -1 }},
		} {
			s := r.unattached(verbs.RC)
			s.bringUp(s, tc.to-1)
			before, err := emul.QueryQP(s.qp)
			require.NoError(t, err)
			attr := attrFor(s, tc.to)
			tc.spoil(&attr)
			err = emul.ModifyQP(s.qp, attr, emul.AttrState|neededAttrs[verbs.RC][tc.to])
			require.ErrorIs(t, err, verbs.ErrInvalid)
			require.ErrorContains(t, err, tc.named)
			after, err := emul.QueryQP(s.qp)
			require.NoError(t, err)
			require.Equal(t, before, after)
		}
	}))
}

func unattachedPair(t *testing.T, cfg emul.Config, kind verbs.QPType, second verbs.QPState) (a, b *side) {
	a, b = newRig(t, cfg).unattached(kind), newRig(t, cfg).unattached(kind)
	a.bringUp(b, verbs.QPReadyToSend)
	b.bringUp(a, second)
	return a, b
}

func TestFirstMessageInRTRRaisesEstablishedOnce(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		for _, kind := range []verbs.QPType{verbs.RC, verbs.UC} {
			a, b := unattachedPair(t, cfg, kind, verbs.QPReadyToReceive)
			require.Empty(t, b.events())
			ping(a, b)
			ping(a, b)
			require.Equal(t, []verbs.EventType{verbs.EventQPEstablished}, b.events())
			b.modify(attrFor(a, verbs.QPReadyToSend), neededAttrs[kind][verbs.QPReadyToSend])
			ping(b, a)
			require.Empty(t, a.events())
		}
	}))
}

func TestSendDrain(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		s := newRig(t, cfg).unattached(verbs.RC)
		peer := newRig(t, withFault(t, cfg, "delay:1s")).unattached(verbs.RC)
		s.bringUp(peer, verbs.QPReadyToSend)
		peer.bringUp(s, verbs.QPReadyToSend)
		ping(s, peer)
		peer.postRecv(1, 1)
		peer.postRecv(2, 1)

		s.post(verbs.SendWR{ID: 1})
		s.modify(emul.QPAttr{State: verbs.QPSendDrain, NotifyDrained: true}, emul.AttrNotifyDrained)
		s.post(verbs.SendWR{ID: 2})
		attr, err := emul.QueryQP(s.qp)
		require.NoError(t, err)
		require.True(t, attr.Draining)
		require.ErrorContains(t, emul.ModifyQP(s.qp, attr, emul.AttrState|emul.AttrTimeout), "not drained")
		require.Empty(t, s.events())

		s.expect(s.scq, 1, verbs.StatusOK)
		require.Equal(t, []verbs.EventType{verbs.EventQPDrained}, s.events())
		s.modify(attr, emul.AttrTimeout)
		ping(peer, s)
		peer.expect(peer.rcq, 1, verbs.StatusOK)
		peer.expectEmpty(peer.rcq)
		s.modify(emul.QPAttr{State: verbs.QPReadyToSend}, 0)
		s.expect(s.scq, 2, verbs.StatusOK)
		peer.expect(peer.rcq, 2, verbs.StatusOK)

		s.modify(emul.QPAttr{State: verbs.QPSendDrain}, 0)
		require.Empty(t, s.events(), "nobody asked this time")
	}))
}

func TestSendErrorStopsOnlySends(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		a, b := unattachedPair(t, cfg, verbs.UC, verbs.QPSendError)
		a.postRecv(1, 1)
		b.post(verbs.SendWR{ID: 2})
		wc := b.expect(b.scq, 2, verbs.StatusFlushed)
		require.ErrorContains(t, wc.Err(), "names no region")
		require.NoError(t, b.qp.Err())
		ping(a, b)
		synctest.Wait()
		a.expectEmpty(a.rcq)

		b.modify(emul.QPAttr{State: verbs.QPReadyToSend}, 0)
		b.do(verbs.SendWR{})
		a.expect(a.rcq, 1, verbs.StatusOK)
	}))
}
