//go:build ibverbs

package ibv

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/ibv/internal/standin"
)

var aRead = standin.Message{Read: true}

// The program never polls here before the fenced request has left.
func TestFenceWaitsForAReadsData(t *testing.T) {
	for name, model := range map[string]standin.Model{"T6": standin.T6, "E810": standin.E810} {
		for _, op := range []verbs.Opcode{verbs.OpSend, verbs.OpWrite, verbs.OpWriteImm} {
			for _, flags := range []verbs.SendFlags{0, verbs.Unsignaled} {
				t.Run(fmt.Sprintf("%s/%v/Read flags %v", name, op, flags), func(t *testing.T) {
					e := newBench(t, standin.Config{Model: model}).connect()
					relay := e.region("old")
					e.post(verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: relay, Flags: flags},
						verbs.SendWR{ID: 2, Op: op, SGL: relay, Flags: verbs.Fence})
					e.post(verbs.SendWR{ID: 3, SGL: e.region("behind")})
					e.peer.AnswerRead("new")
					e.wantSent(aRead, standin.Message{Data: "new"}, standin.Message{Data: "behind"})
					if flags == 0 {
						e.wantDone(verbs.StatusOK, 1)
					}
					e.wantDone(verbs.StatusOK, 2, 3)
					e.wantFlushed()
				})
			}
		}
	}
}

func TestFencedReadsRunOneAtATime(t *testing.T) {
	e := newBench(t, standin.Config{}).connect()
	depth := e.qp.Config().SendDepth
	wrs := make([]verbs.SendWR, depth)
	for range 2 { // so that slots are used again
		for i := range wrs {
			wrs[i] = verbs.SendWR{ID: uint64(i), Op: verbs.OpRead, Flags: verbs.Fence}
		}
		e.post(wrs...)
		_, err := e.qp.PostSend(wrs[:1])
		require.ErrorIs(t, err, verbs.ErrQueueFull)
		for i := range depth {
			e.wantSent(aRead)
			e.wantNoCompletion()
			require.Empty(t, e.peer.Sent(), "behind Read %d", i)
			e.peer.AnswerRead("")
			e.wantDone(verbs.StatusOK, uint64(i))
		}
	}
}

func TestFenceWithNoReadHoldsNothing(t *testing.T) {
	e := newBench(t, standin.Config{}).connect()
	e.post(verbs.SendWR{Op: verbs.OpRead, Flags: verbs.Unsignaled})
	e.peer.AnswerRead("")
	e.post(verbs.SendWR{Op: verbs.OpWrite, Flags: verbs.Fence})
	require.Len(t, e.peer.Sent(), 2)
}

func TestHeldRequestsAreCopies(t *testing.T) {
	e := newBench(t, standin.Config{}).connect()
	inline, list := []byte("inline"), append(e.region("two "), e.region("parts")...)
	wrs := []verbs.SendWR{
		{ID: 1, Op: verbs.OpRead},
		{ID: 2, Op: verbs.OpWrite, SGL: []verbs.SGE{{Buf: inline[:2]}, {Buf: inline[2:]}}, Flags: verbs.Fence | verbs.Inline},
		{ID: 3, SGL: list},
	}
	e.post(wrs...)
	clear(inline)
	clear(list)
	clear(wrs)
	_, err := e.qp.PostSend([]verbs.SendWR{{Op: verbs.OpLocalInvalidate}})
	require.ErrorIs(t, err, errors.ErrUnsupported, "a bad request behind them")
	require.Len(t, e.peer.Sent(), 1)
	e.peer.AnswerRead("")
	e.wantSent(aRead, standin.Message{Data: "inline"}, standin.Message{Data: "two parts"})
	e.wantDone(verbs.StatusOK, 1, 2, 3)
}

func TestHeldRequestsAreFlushed(t *testing.T) {
	hold := func(t *testing.T, cfg standin.Config) *end {
		e := newBench(t, cfg).connect()
		e.post(verbs.SendWR{ID: 1, Op: verbs.OpRead},
			verbs.SendWR{ID: 2, Op: verbs.OpWriteImm, Flags: verbs.Fence | verbs.Unsignaled}, verbs.SendWR{ID: 3})
		return e
	}
	t.Run("by Drain", func(t *testing.T) {
		e := hold(t, standin.Config{})
		e.wantFlushed(1, 2, 3)
		require.Len(t, e.peer.Sent(), 1)
	})
	t.Run("if the close comes before their turn", func(t *testing.T) {
		e := hold(t, standin.Config{})
		e.peer.BeginClose()
		e.peer.AnswerRead("")
		e.wantDone(verbs.StatusOK, 1)
		e.peer.Disconnected(0)
		e.wantDone(verbs.StatusFlushed, 2, 3)
		require.ErrorIs(t, e.qp.Err(), verbs.ErrDisconnected)
	})
	t.Run("if the device refuses them", func(t *testing.T) {
		e := hold(t, standin.Config{NoWriteImm: true})
		e.peer.AnswerRead("")
		e.wantDone(verbs.StatusOK, 1)
		e.wantDone(verbs.StatusFlushed, 2, 3)
		require.ErrorIs(t, e.qp.Err(), errors.ErrUnsupported)
	})
}

func TestAShortSendBehindAWriteKeepsItsFlags(t *testing.T) {
	const before, after = "sixteen old byte", "sixteen new byte"
	for _, flag := range []verbs.SendFlags{verbs.Fence, verbs.Solicited} {
		t.Run(flag.String(), func(t *testing.T) {
			e := newBench(t, standin.Config{}).connect()
			relay := e.region(before)
			e.post(verbs.SendWR{Op: verbs.OpRead, SGL: relay})
			e.post(verbs.SendWR{Op: verbs.OpWrite, SGL: e.region("w")}, verbs.SendWR{SGL: relay, Flags: flag})
			e.peer.AnswerRead(after)
			want := standin.Message{Data: after}
			if flag == verbs.Solicited {
				want = standin.Message{Data: before, Solicited: true}
			}
			e.wantSent(aRead, standin.Message{Data: "w"}, want)
		})
	}
}
