package sock_test

import (
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/sock"
)

func inEachForm(t *testing.T, test func(t *testing.T, native bool)) {
	t.Run("portable", func(t *testing.T) { test(t, false) })
	if sock.HasNative {
		t.Run("native", func(t *testing.T) { test(t, true) })
	}
}

// connect returns a socket, and its peer on loopback.
func connect(t *testing.T, native bool) (*sock.Socket, *net.TCPConn) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	peer, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { peer.Close() })
	c, err := ln.Accept()
	require.NoError(t, err)
	s, err := sock.Reserve(c, native)
	require.NoError(t, err)
	s.Detach()
	t.Cleanup(func() { s.Close(false) })
	return s, peer.(*net.TCPConn)
}

func newWaker(t *testing.T) *sock.Waker {
	w, err := sock.NewWaker()
	require.NoError(t, err)
	t.Cleanup(w.Close)
	return w
}

func awaitReadable(t *testing.T, s *sock.Socket) {
	for w := newWaker(t); !w.Await(s.FD); { // a signal can end the sleep
	}
}

func sendByte(t *testing.T, peer net.Conn) {
	_, err := peer.Write([]byte{7})
	require.NoError(t, err)
}

func TestReadTellsNothingFromAnEnd(t *testing.T) {
	inEachForm(t, func(t *testing.T, native bool) {
		s, peer := connect(t, native)
		buf := make([]byte, 8)
		n, err := s.Read(buf)
		require.NoError(t, err)
		assert.Zero(t, n)

		sendByte(t, peer)
		require.NoError(t, peer.Close())
		awaitReadable(t, s)
		n, err = s.Read(buf)
		require.NoError(t, err)
		assert.Equal(t, []byte{7}, buf[:n])
		awaitReadable(t, s)
		_, err = s.Read(buf)
		assert.Equal(t, io.EOF, err)
	})
}

func TestResetIsNoEOF(t *testing.T) {
	inEachForm(t, func(t *testing.T, native bool) {
		s, peer := connect(t, native)
		require.NoError(t, peer.SetLinger(0))
		require.NoError(t, peer.Close())
		awaitReadable(t, s)
		_, err := s.Read(make([]byte, 8))
		assert.ErrorIs(t, err, syscall.ECONNRESET)
	})
}

func TestRecordsNeedNotEndWhereTheirPartsDo(t *testing.T) {
	inEachForm(t, func(t *testing.T, native bool) {
		s, peer := connect(t, native)
		const text = "abcdefghijkl"
		parts := [][]byte{[]byte(text)}
		if native {
			parts = slices.Collect(slices.Chunk([]byte(text), 3))
		}
		n, err := s.WriteRecords(new(sock.Vector), parts, []sock.Record{{Len: 2}, {Len: 1}, {Len: 7}, {Len: 2}}, true)
		require.NoError(t, err)
		assert.Equal(t, len(text), n)
		assert.EqualValues(t, 4, s.Records)
		require.NoError(t, s.CloseWrite())
		got, err := io.ReadAll(peer)
		require.NoError(t, err)
		assert.Equal(t, text, string(got))
	})
}

func TestFullSocketCountsWhatItTook(t *testing.T) {
	inEachForm(t, func(t *testing.T, native bool) {
		s, peer := connect(t, native)
		const record = 50_001
		data, records := make([]byte, 4*record), slices.Repeat([]sock.Record{{Len: record}}, 4)
		total := 0
		for n := len(data); n == len(data); total += n {
			var err error
			n, err = s.WriteRecords(new(sock.Vector), [][]byte{data}, records, true)
			require.NoError(t, err)
		}
		require.NoError(t, s.CloseWrite())
		got, err := io.Copy(io.Discard, peer)
		require.NoError(t, err)
		assert.EqualValues(t, total, got)
	})
}

func TestWakeBeforeAwaitIsKept(t *testing.T) {
	s, peer := connect(t, false)
	w := newWaker(t)
	w.Wake()
	w.Wake()
	assert.False(t, w.Await(s.FD))
	sendByte(t, peer)
	awaitReadable(t, s)
	assert.True(t, w.Await(s.FD), "two Wakes have ended two sleeps")
}

func newSet(t *testing.T, native bool) sock.Set {
	set, err := sock.NewSet(native)
	require.NoError(t, err)
	t.Cleanup(set.Close)
	return set
}

func readyIn(set sock.Set) []sock.FD {
	r := set.Ready()
	return r.FDs[:r.N]
}

func TestSetIsLevelTriggered(t *testing.T) {
	inEachForm(t, func(t *testing.T, native bool) {
		set := newSet(t, native)
		s, peer := connect(t, native)
		quiet, _ := connect(t, native)
		require.NoError(t, set.Watch(s.FD, 0, sock.Readable))
		require.NoError(t, set.Watch(quiet.FD, 0, sock.Readable))
		assert.Empty(t, readyIn(set))

		sendByte(t, peer)
		awaitReadable(t, s)
		for range 2 {
			assert.Equal(t, []sock.FD{s.FD}, readyIn(set))
		}
		require.NoError(t, set.Watch(s.FD, sock.Readable, 0))
		assert.Empty(t, readyIn(set))
		require.NoError(t, set.Watch(quiet.FD, sock.Readable, sock.Readable|sock.Writable))
		assert.Equal(t, []sock.FD{quiet.FD}, readyIn(set))
	})
}

func TestSetStarvesNoSocket(t *testing.T) {
	inEachForm(t, func(t *testing.T, native bool) {
		set := newSet(t, native)
		unseen := map[sock.FD]bool{}
		for range len(sock.Ready{}.FDs) + 8 {
			s, _ := connect(t, native)
			require.NoError(t, set.Watch(s.FD, 0, sock.Writable))
			unseen[s.FD] = true
		}
		for _, fd := range slices.Concat(readyIn(set), readyIn(set)) {
			delete(unseen, fd)
		}
		assert.Empty(t, unseen)
	})
}

// A missed wake-up shows as a test that never ends.
func TestRunWakesForASocketAndForTheAlarm(t *testing.T) {
	inEachForm(t, func(t *testing.T, native bool) {
		set := newSet(t, native)
		s, peer := connect(t, native)
		found, stopped := make(chan sock.Ready), make(chan struct{})
		handled := make(chan struct{})
		go func() {
			defer close(stopped)
			set.Run(func() {
				for r := set.Ready(); r.N > 0 || r.Alarm; r = set.Ready() {
					found <- r
					<-handled
				}
			})
		}()
		for range 3 {
			set.SetAlarm(time.Millisecond)
			assert.Equal(t, sock.Ready{Alarm: true}, <-found)
			set.SetAlarm(time.Hour)
			assert.False(t, set.Ready().Alarm)
			set.SetAlarm(0)
			handled <- struct{}{}

			require.NoError(t, set.Watch(s.FD, 0, sock.Readable))
			sendByte(t, peer)
			assert.Equal(t, sock.Ready{FDs: [32]sock.FD{s.FD}, N: 1}, <-found)
			_, err := s.Read(make([]byte, 8))
			require.NoError(t, err)
			require.NoError(t, set.Watch(s.FD, sock.Readable, 0))
			handled <- struct{}{}
		}
		set.Stop()
		<-stopped
	})
}
