package stream_test

import (
	"encoding/binary"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/stream"
)

// These tests play the client from docs/stream.md, and share no code with the package.

// clientTerms has a window of 1024 bytes, and no ring that could be written.
const clientTerms = "iwst\x01C" + "\x00\x00\x04\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00\x00"

const (
	hello = iota + 1
	data
	ack
	fin
	closing
	abort
)

func message(kind byte, polled, written, read uint64, payload string) []byte {
	b := binary.BigEndian.AppendUint64(nil, polled)
	b[0] = kind
	return append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, written), read), payload...)
}

const playedWindow = 1024

// play connects the test to a server, and exchanges hellos.
func play(t *testing.T, end emultest.Config) (*verbs.Conn, *stream.Conn) {
	r := newRig(t, rigConfig{client: end, server: end, listen: stream.Config{Window: playedWindow}})
	peer, err := r.plainDial(clientTerms)
	require.NoError(t, err)
	require.NoError(t, peer.Send(t.Context(), message(hello, 0, 0, 0, "")))
	hears(t, peer, message(hello, 0, 0, 0, ""))
	return peer, r.keep(r.ln.Accept())
}

func hears(t *testing.T, peer *verbs.Conn, want []byte) {
	t.Helper()
	got, err := peer.Recv(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestWireFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer, server := play(t, emultest.Config{})
		terms := peer.Peer.PrivateData
		require.Len(t, terms, 22)
		require.Equal(t, "iwst\x01S\x00\x00\x04\x00", string(terms[:10]))
		ring := verbs.Remote{Addr: verbs.Addr(binary.BigEndian.Uint64(terms[10:])), RKey: verbs.RKey(binary.BigEndian.Uint32(terms[18:]))}

		source, err := peer.Alloc(playedWindow-2, 0)
		require.NoError(t, err)
		copy(source.Bytes(), noise(playedWindow-2, 1))
		require.NoError(t, peer.Do(t.Context(), verbs.SendWR{Op: verbs.OpWrite, SGL: []verbs.SGE{source.SGE()}, Remote: ring}))
		require.NoError(t, peer.Send(t.Context(), message(data, 0, playedWindow-2, 0, "")))
		expect(t, server, source.Bytes()[:playedWindow/4-1])
		expect(t, server, source.Bytes()[playedWindow/4-1:][:1])
		hears(t, peer, message(ack, 1, 0, playedWindow/4, ""))

		require.NoError(t, peer.Send(t.Context(), message(data, 0, playedWindow+2, 0, "wrap")))
		require.NoError(t, peer.Send(t.Context(), message(fin, 0, playedWindow+2, 0, "")))
		synctest.Wait()
		rest, err := io.ReadAll(server)
		require.NoError(t, err)
		assert.Equal(t, string(source.Bytes()[playedWindow/4:])+"wrap", string(rest))

		write(t, server, []byte("bye"))
		require.NoError(t, server.CloseWrite())
		for { // past the acks, whose number depends on how ReadAll read
			got, err := peer.Recv(t.Context())
			require.NoError(t, err)
			if got[0] != ack {
				assert.Equal(t, message(data, 2, 3, playedWindow+2, "bye"), got)
				break
			}
		}
		hears(t, peer, message(fin, 2, 3, playedWindow+2, ""))
		require.NoError(t, peer.Send(t.Context(), message(closing, 1, playedWindow+2, 3, "")))
		synctest.Wait()
		require.NoError(t, server.SetDeadline(time.Time{}))
		require.NoError(t, server.Close())
		hears(t, peer, message(closing, 2, 3, playedWindow+2, ""))
	})
}

var violations = map[string][][]byte{
	"the header alone has 24":   {make([]byte, 23)},
	"unknown kind 0":            {message(0, 0, 0, 0, "")},
	"unknown kind 7":            {message(7, 0, 0, 0, "")},
	"a payload in a message":    {message(ack, 0, 1, 0, "x")},
	"a hello must be the first": {message(hello, 0, 0, 0, "")},
	"goes from 5 to 4":          {message(data, 0, 5, 0, ""), message(data, 0, 4, 0, "")},
	"with a payload of 2":       {message(data, 0, 1, 0, "xy")},
	"beyond the window":         {message(data, 0, playedWindow+1, 0, "")},
	"1 bytes read, after 0":     {message(ack, 0, 0, 1, "")},
	"1 data messages polled":    {message(ack, 1, 0, 0, "")},
	"more data after the end":   {message(data, 0, 1, 0, "x"), message(fin, 0, 1, 0, ""), message(data, 0, 2, 0, "y")},
	"a message after the close": {message(closing, 0, 0, 0, ""), message(ack, 0, 0, 0, "")},
}

func TestPeerThatBreaksTheFormat(t *testing.T) {
	for want, messages := range violations {
		bubble(t, want, func(t *testing.T) {
			peer, server := play(t, emultest.Config{})
			for _, m := range messages {
				require.NoError(t, peer.Send(t.Context(), m))
			}
			synctest.Wait()
			_, err := io.ReadAll(server)
			if err == nil { // the stream had ended in good order before the violation
				err = writeError(server)
			}
			assert.ErrorIs(t, err, stream.ErrProtocol)
			assert.ErrorContains(t, err, want)

			got, err := peer.Recv(t.Context())
			require.NoError(t, err)
			assert.EqualValues(t, abort, got[0])
			assert.Contains(t, string(got[24:]), want)
			<-peer.Endpoint.Done()
		})
	}
	bubble(t, "data without credit", func(t *testing.T) {
		peer, server := play(t, emultest.Config{Lax: true})
		for written := uint64(1); peer.Send(t.Context(), message(data, 0, written, 0, "x")) == nil; written++ {
			synctest.Wait()
		}
		got, err := io.ReadAll(server)
		assert.Len(t, got, 41, "one for each receive")
		assert.ErrorAs(t, err, new(*verbs.TerminateError))
	})
	bubble(t, "too long", func(t *testing.T) {
		peer, server := play(t, emultest.Config{})
		require.NoError(t, peer.Send(t.Context(), message(data, 0, 105, 0, string(make([]byte, 105)))))
		assert.ErrorContains(t, readError(server), "a message of more than 128 bytes")
	})
	bubble(t, "an abort's text is escaped", func(t *testing.T) {
		peer, server := play(t, emultest.Config{})
		require.NoError(t, peer.Send(t.Context(), message(abort, 0, 0, 0, "\x1b[2J")))
		assert.ErrorContains(t, readError(server), `saying "\x1b[2J"`)
	})
}

// FuzzMessages sends a server what it is given, cut into messages by length bytes.
func FuzzMessages(f *testing.F) {
	add := func(messages ...[]byte) {
		var input []byte
		for _, m := range messages {
			input = append(append(input, byte(len(m))), m...)
		}
		f.Add(input)
	}
	add(message(data, 0, 2, 0, "hi"), message(ack, 0, 900, 0, ""), message(data, 0, 903, 0, "bye"), message(closing, 0, 903, 0, ""))
	for _, messages := range violations {
		add(messages...)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		synctest.Test(t, func(t *testing.T) {
			peer, server := play(t, emultest.Config{Lax: true})
			var got []byte
			read := start(func() (err error) {
				got, err = io.ReadAll(server)
				return err
			})
			// The ring is never written, so the stream is zeros but for the payloads.
			want, ended := []byte{}, false
			for len(input) > 0 && len(read) == 0 {
				n := min(int(input[0]), len(input)-1)
				m := input[1 : 1+n]
				input = input[1+n:]
				if peer.Send(t.Context(), m) != nil {
					break
				}
				synctest.Wait()
				if peer.QP.Err() == nil {
					require.GreaterOrEqual(t, len(m), 24, "a short message was taken")
					written := binary.BigEndian.Uint64(m[8:])
					require.LessOrEqual(t, written, uint64(len(want)+playedWindow))
					for len(want) < int(written) {
						var old byte // what the last lap left in the ring
						if len(want) >= playedWindow {
							old = want[len(want)-playedWindow]
						}
						want = append(want, old)
					}
					copy(want[len(want)-len(m[24:]):], m[24:])
					ended = m[0] == fin || m[0] == closing
				}
			}
			require.NoError(t, peer.Endpoint.Disconnect())
			err := <-read
			require.Equal(t, want, got)
			require.Equal(t, ended, err == nil, "%v", err)
			// A peer that ignores acks runs out of receives, which is a Terminate.
			_, terminated := errors.AsType[*verbs.TerminateError](err)
			require.True(t, ended || terminated || errors.Is(err, stream.ErrProtocol) || errors.Is(err, verbs.ErrConnectionLost), "%v", err)
		})
	})
}

func FuzzPrivateData(f *testing.F) {
	f.Add(clientTerms)
	f.Add(clientTerms + "\x00\x00")
	f.Add("iwst")
	f.Fuzz(func(t *testing.T, terms string) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, rigConfig{})
			terms = terms[:min(len(terms), 251)]
			_, err := r.plainDial(terms)
			if len(terms) < 22 || terms[:6] != clientTerms[:6] {
				require.ErrorContains(t, err, stream.ErrProtocol.Error())
			} else {
				window := binary.BigEndian.Uint32([]byte(terms[6:]))
				require.Equal(t, window >= stream.MinWindow && window <= stream.MaxWindow, err == nil, "%v", err)
			}
			r.pair()
		})
	})
}
