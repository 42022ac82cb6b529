package stream_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/net/nettest"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNetConn(t *testing.T) {
	cases := map[string]rigConfig{
		"in memory":          {},
		"portable transport": {client: emultest.Config{TCP: true, Emul: emul.Config{Portable: true}}},
		"odd windows":        {client: emultest.Config{TCP: true}, dial: stream.Config{Window: 1025}, listen: stream.Config{Window: 5003}},
	}
	for _, fabric := range []verbs.Transport{verbs.RoCE, verbs.InfiniBand} {
		cases[fabric.String()] = rigConfig{client: emultest.Config{TCP: true, Emul: emul.Config{Fabric: fabric}}}
	}
	for _, profile := range append(emultest.Profiles(), "") {
		cases["profile "+profile] = rigConfig{client: emultest.Config{TCP: true, Profile: profile}}
	}
	for name, cfg := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg.server = cfg.client
			r := newRig(t, cfg)
			nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
				if c1, err = r.tryDial(); err == nil {
					c2, err = r.ln.Accept()
				}
				return c1, c2, func() { _, _ = c1.Close(), c2.Close() }, err
			})
		})
	}
}

// A siw client sends no RTR, so strict mode would stop a server that really sent first.
func TestServerSpeaksFirst(t *testing.T) {
	for _, profile := range emultest.Profiles() {
		bubble(t, profile, func(t *testing.T) {
			end := emultest.Config{Profile: profile}
			client, server := newRig(t, rigConfig{client: end, server: end}).pair()
			began := time.Now()
			write(t, server, []byte("220 ready"))
			expect(t, client, []byte("220 ready"))
			assert.Zero(t, time.Since(began))
			assert.Equal(t, client.LocalAddr().(*net.TCPAddr), server.RemoteAddr())
			assert.Equal(t, client.RemoteAddr().(*net.TCPAddr), server.LocalAddr())
		})
	}
}

func TestSmallWritesFillTheWindow(t *testing.T) {
	for name, finish := range map[string]func(*stream.Conn) error{
		"the writer then calls nothing": func(*stream.Conn) error { return nil },
		"CloseWrite":                    (*stream.Conn).CloseWrite,
		"Close":                         (*stream.Conn).Close,
	} {
		bubble(t, name, func(t *testing.T) {
			client, server := newRig(t, rigConfig{listen: stream.Config{Window: 3000}}).pair()
			data := noise(3000, 1)
			for i := range data {
				write(t, client, data[i:i+1])
			}
			require.NoError(t, client.SetWriteDeadline(time.Now().Add(time.Hour)))
			require.ErrorIs(t, writeError(client), os.ErrDeadlineExceeded, "memory is bounded")
			began := time.Now()
			require.NoError(t, finish(client))
			expect(t, server, data)
			assert.Zero(t, time.Since(began))
		})
	}
}

func TestCloseWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := newRig(t, rigConfig{}).pair()
		question, reply := noise(stream.DefaultWindow, 1), noise(3*stream.DefaultWindow, 2)
		write(t, client, question)
		waiting := blocked(t, func() error { return writeError(client) })
		require.NoError(t, client.CloseWrite())
		require.NoError(t, client.CloseWrite())
		assert.ErrorIs(t, <-waiting, syscall.EPIPE)
		assert.ErrorIs(t, writeError(client), syscall.EPIPE)

		expect(t, server, question)
		assert.Equal(t, io.EOF, readError(server))
		assert.Equal(t, io.EOF, readError(server))
		replied := start(func() error {
			_, err := server.Write(reply)
			return errors.Join(err, server.Close())
		})
		expect(t, client, reply)
		assert.Equal(t, io.EOF, readError(client))
		assert.NoError(t, <-replied)
		assert.NoError(t, client.Close())
	})
}

func TestClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := newRig(t, rigConfig{}).pair()
		data := noise(stream.DefaultWindow, 1)
		write(t, client, data)
		write(t, server, data[:10])
		expect(t, client, data[:10])
		calls := []<-chan error{
			blocked(t, func() error { return readError(client) }), blocked(t, func() error { return readError(client) }),
			blocked(t, func() error { return writeError(client) }), blocked(t, func() error { return writeError(client) }),
		}
		began := time.Now()
		require.NoError(t, client.Close())
		assert.Zero(t, time.Since(began), "the peer's program has called nothing")
		for _, err := range []error{
			<-calls[0], <-calls[1], <-calls[2], <-calls[3],
			readError(client), writeError(client), client.Close(), client.CloseWrite(), client.SetDeadline(time.Time{}),
		} {
			assert.ErrorIs(t, err, net.ErrClosed)
			assert.IsType(t, new(net.OpError), err)
		}

		time.Sleep(time.Hour)
		expect(t, server, data)
		assert.Equal(t, io.EOF, readError(server))
		assert.ErrorIs(t, writeError(server), syscall.EPIPE)
		assert.NoError(t, server.Close())
	})
}

func TestPeersCloseWakesWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := newRig(t, rigConfig{}).pair()
		write(t, client, noise(stream.DefaultWindow, 1))
		waiting := blocked(t, func() error { return writeError(client) })
		require.NoError(t, server.Close())
		assert.ErrorIs(t, <-waiting, syscall.EPIPE)
	})
}

func TestCloseLingers(t *testing.T) {
	// The hello is the first message.
	bubble(t, "until the link is back", func(t *testing.T) {
		client, server := newRig(t, rigConfig{client: faulty(t, "stall:2:20s")}).pair()
		write(t, client, []byte("late"))
		began := time.Now()
		require.NoError(t, client.Close())
		assert.Equal(t, time.Second, time.Since(began))
		expect(t, server, []byte("late"))
		assert.Equal(t, io.EOF, readError(server))
		time.Sleep(time.Second)
	})
	bubble(t, "or says that it gave up", func(t *testing.T) {
		client, _ := newRig(t, rigConfig{client: faulty(t, "stall:2"), dial: stream.Config{Linger: time.Millisecond}}).pair()
		write(t, client, []byte("lost"))
		err := client.Close()
		assert.ErrorIs(t, err, verbs.ErrUndelivered)
		assert.ErrorContains(t, err, "did not confirm within 1ms")
	})
}

func TestDeadPeerIsNoEOF(t *testing.T) {
	lax := emultest.Config{Lax: true} // the peer leaves its objects open
	for name, die := range map[string]func(*rig) error{
		"its provider closes": func(r *rig) error { return r.client.Close() },
		"its device fails": func(r *rig) error {
			devices, err := r.client.Devices()
			return errors.Join(err, emul.Fail(devices[0], nil))
		},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, rigConfig{client: lax})
			client, server := r.pair()
			write(t, client, []byte("last words"))
			write(t, server, []byte("unread"))
			synctest.Wait()
			require.NoError(t, die(r))
			expect(t, server, []byte("last words"))
			for _, err := range []error{readError(server), readError(server), writeError(server)} {
				assert.ErrorIs(t, err, verbs.ErrConnectionLost)
				assert.NotErrorIs(t, err, io.EOF)
			}
			assert.ErrorIs(t, server.Close(), verbs.ErrUndelivered)
			assert.Error(t, errors.Join(readError(client), writeError(client)))
		})
	}
}

func TestDeadlinesMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := newRig(t, rigConfig{}).pair()
		write(t, client, noise(stream.DefaultWindow, 1))
		for _, call := range []func(net.Conn) error{readError, writeError} {
			began := time.Now()
			require.NoError(t, client.SetDeadline(began.Add(time.Minute)))
			first, second := blocked(t, func() error { return call(client) }), blocked(t, func() error { return call(client) })
			for _, later := range []time.Time{began.Add(time.Hour), {}} {
				require.NoError(t, client.SetDeadline(later))
				time.Sleep(45 * time.Minute)
			}
			require.NoError(t, client.SetDeadline(began.Add(24*time.Hour)))
			require.NoError(t, client.SetDeadline(began.Add(2*time.Hour)))
			assert.ErrorIs(t, <-first, os.ErrDeadlineExceeded)
			assert.ErrorIs(t, <-second, os.ErrDeadlineExceeded)
			assert.Equal(t, 2*time.Hour, time.Since(began))
		}

		// This is how net/http takes a connection back from its background read.
		require.NoError(t, client.SetDeadline(time.Time{}))
		waiting := blocked(t, func() error { return readError(client) })
		require.NoError(t, client.SetReadDeadline(time.Unix(1, 0)))
		assert.True(t, os.IsTimeout(<-waiting))
		require.NoError(t, client.SetReadDeadline(time.Time{}))
		write(t, server, []byte("still here"))
		expect(t, client, []byte("still here"))
	})
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	const writers, size = 8, 3*stream.MinWindow + 1
	client, server := newRig(t, rigConfig{listen: stream.Config{Window: stream.MinWindow}}).pair()
	var wg sync.WaitGroup
	for i := range byte(writers) {
		wg.Go(func() {
			_, err := client.Write(bytes.Repeat([]byte{i}, size))
			assert.NoError(t, err)
		})
	}
	seen, got := map[byte]bool{}, make([]byte, size)
	for range writers {
		_, err := io.ReadFull(server, got)
		require.NoError(t, err)
		assert.Equal(t, size, bytes.Count(got, got[:1]))
		seen[got[0]] = true
	}
	assert.Len(t, seen, writers)
	wg.Wait()
}
