//go:build ibverbs

package ibv

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/ibv/internal/standin"
)

func TestPostsDuringACloseAreFlushed(t *testing.T) {
	for name, model := range map[string]standin.Model{"T6": standin.T6, "another vendor": standin.Other} {
		t.Run(name+"/receive", func(t *testing.T) {
			e := newBench(t, standin.Config{Model: model}).connect()
			buf := e.region("....")
			e.postRecv(1, buf)
			e.postRecv(2, e.region("...."))
			e.peer.Deliver("last")
			e.peer.BeginClose()
			e.wantDone(verbs.StatusOK, 1)
			require.Equal(t, "last", string(buf[0].Buf))
			e.postRecv(3, buf)
			e.postRecv(4, buf)
			e.peer.Disconnected(0)
			e.wantDone(verbs.StatusFlushed, 2, 3, 4)
			require.ErrorIs(t, e.qp.Err(), verbs.ErrDisconnected)
		})
		t.Run(name+"/send", func(t *testing.T) {
			e := newBench(t, standin.Config{Model: model}).connect()
			e.post(verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: e.region("....")})
			e.peer.BeginClose()
			e.post(verbs.SendWR{ID: 2, Flags: verbs.Unsignaled}, verbs.SendWR{ID: 3})
			e.peer.Disconnected(0)
			e.wantDone(verbs.StatusFlushed, 1, 2, 3)
			require.ErrorIs(t, e.qp.Err(), verbs.ErrDisconnected)
		})
	}
}

func TestARefusedPostDoesNotHideAReset(t *testing.T) {
	e := newBench(t, standin.Config{}).connect()
	e.peer.BeginClose()
	e.post(verbs.SendWR{ID: 1})
	e.peer.Disconnected(syscall.ECONNRESET)
	e.wantDone(verbs.StatusFlushed, 1)
	require.ErrorIs(t, e.qp.Err(), verbs.ErrConnectionLost)
}

func TestARefusedPostIsFlushedThoughNoEventFollows(t *testing.T) {
	e := newBench(t, standin.Config{}).connect()
	e.peer.BeginClose()
	e.post(verbs.SendWR{ID: 1, Op: verbs.OpWriteImm})
	e.wantDone(verbs.StatusFlushed, 1)
}

func TestASoundQPsRefusalIsAnError(t *testing.T) {
	e := newBench(t, standin.Config{Model: standin.E810}).connect()
	for errno, want := range map[syscall.Errno]error{syscall.EINVAL: verbs.ErrInvalid, syscall.ENOMEM: verbs.ErrQueueFull} {
		e.peer.RefusePosts(errno)
		n, err := e.qp.PostSend([]verbs.SendWR{{ID: 1}})
		require.ErrorIs(t, err, want)
		require.Zero(t, n)
		n, err = e.qp.PostRecv([]verbs.RecvWR{{ID: 2}})
		require.ErrorIs(t, err, want)
		require.Zero(t, n)
	}
	e.peer.RefusePosts(0)
	e.post(verbs.SendWR{ID: 3})
	e.wantDone(verbs.StatusOK, 3)
	e.wantFlushed()
}

func TestWriteImmOnAT6(t *testing.T) {
	wrs := []verbs.SendWR{{ID: 1}, {ID: 2, Op: verbs.OpWriteImm}}
	t.Run("works", func(t *testing.T) {
		e := newBench(t, standin.Config{}).connect()
		e.post(wrs...)
		e.wantDone(verbs.StatusOK, 1, 2)
	})
	t.Run("names the firmware", func(t *testing.T) {
		e := newBench(t, standin.Config{NoWriteImm: true}).connect()
		n, err := e.qp.PostSend(wrs)
		require.Equal(t, 1, n)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "firmware")
		e.post(verbs.SendWR{ID: 3})
		e.wantDone(verbs.StatusOK, 1, 3)
	})
}

func TestAnEmptyReadHasNoLength(t *testing.T) {
	e := newBench(t, standin.Config{}).connect()
	e.post(verbs.SendWR{ID: 1, SGL: e.region("earlier")})
	e.post(verbs.SendWR{ID: 2, Op: verbs.OpRead})
	e.peer.AnswerRead("")
	require.Zero(t, e.wantDone(verbs.StatusOK, 1, 2).Length)
}
