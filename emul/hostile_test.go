package emul_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// requireGrowth returns a function that requires the memory in use to have grown
// by less than limit since. A test that uses it must not be parallel.
func requireGrowth(t *testing.T, limit int64) func() {
	inUse := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc + m.StackInuse)
	}
	before := inUse()
	return func() {
		t.Helper()
		require.Less(t, inUse()-before, limit, "growth in memory")
	}
}

func TestSilentClientIsDropped(t *testing.T) {
	t.Parallel()
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		cfg.HandshakeTimeout = 20 * time.Millisecond
		newRig(t, cfg).dialRaw().expectDropped()
	})
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		p, start := r.dialRaw(), time.Now()
		r.serves()
		p.expectDropped()
		require.Equal(t, 10*time.Second, time.Since(start))
	})
}

func TestSilentServerFailsConnect(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		start := time.Now()
		_, p, _, connected := newRig(t, cfg).call(verbs.ConnParams{})
		_, err := connected()
		require.ErrorContains(t, err, "10s")
		require.Equal(t, 10*time.Second, time.Since(start))
		p.expectDropped()
	})
}

func TestClientThatNeverSendsItsRTRIsDropped(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		s, _, _ := r.answer(wire.Hex(wire.RequestVector), verbs.ConnParams{})
		start := time.Now()
		s.post(verbs.SendWR{ID: 1})
		r.serves()
		require.ErrorContains(t, s.ended(), "RTR")
		require.Equal(t, 10*time.Second, time.Since(start))
		s.expect(s.scq, 1, verbs.StatusFlushed)
	})
}

func TestOneByteASecond(t *testing.T) {
	t.Run("in setup", func(t *testing.T) {
		inBubble(t, func(t *testing.T, cfg emul.Config) {
			r := newRig(t, cfg)
			p, start := r.dialRaw(), time.Now()
			// Progress must not put off the deadline.
			for _, b := range wire.Hex(wire.RequestVector)[:10] {
				p.write([]byte{b})
				r.serves()
				time.Sleep(time.Second - time.Millisecond)
			}
			p.expectDropped()
			require.Less(t, time.Since(start), 11*time.Second)
		})
	})
	t.Run("in a message", func(t *testing.T) {
		inBubble(t, func(t *testing.T, cfg emul.Config) {
			r := newRig(t, cfg)
			client, server := join(r, r)
			s, p := r.scripted()
			in := s.postRecv(1, 8)
			for _, b := range p.out.Frame(wire.Send(1, eight)) {
				s.expectEmpty(s.rcq)
				p.write([]byte{b})
				ping(client, server)
				time.Sleep(time.Second)
			}
			s.expect(s.rcq, 1, verbs.StatusOK)
			require.Equal(t, eight, in.Bytes())
		})
	})
}

// The stream is cut at every byte, and the engine sees each piece on its own.
func TestEverySegmentation(t *testing.T) {
	t.Parallel()
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		for _, cfg.Markers = range []bool{false, true} {
			s, p := newRig(t, cfg).scripted()
			data := noise(1, 481)
			g, in := s.blank(len(data)), s.postRecv(1, 8)
			for _, b := range p.out.Frame(wire.Write(g.place(), data), wire.Send(1, eight[:5])) {
				if cfg.Network != nil {
					runtime.Gosched()
				} else {
					s.expectEmpty(s.rcq)
				}
				p.write([]byte{b})
			}
			s.expect(s.rcq, 1, verbs.StatusOK)
			require.Equal(t, data, g.Bytes())
			require.Equal(t, eight[:5], in.Bytes()[:5])
		}
	})
}

func TestPeerThatNeverReads(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, stalling(cfg))
		s, p := r.scripted()
		g := s.blank(stallSize)
		s.postRecv(1, 8)
		bounded := requireGrowth(t, stallSize/2)

		for msn := range uint32(scriptedDepth) {
			p.send(wire.ReadRequest(msn+1, elsewhere, stallSize, g.place()))
		}
		for id := range uint64(verbs.DefaultQueueDepth) {
			s.post(verbs.SendWR{ID: id, Op: verbs.OpWrite, SGL: g.whole(), Remote: remoteElsewhere})
		}
		_, err := s.qp.PostSend([]verbs.SendWR{{}})
		require.ErrorIs(t, err, verbs.ErrQueueFull)

		// Receiving does not wait on sending, and nor does closing.
		p.send(wire.Send(1, eight))
		s.expect(s.rcq, 1, verbs.StatusOK)
		r.serves()
		bounded()
		require.NoError(t, s.qp.Drain(s.ctx))
		for id := range uint64(verbs.DefaultQueueDepth) {
			s.expect(s.scq, id, verbs.StatusFlushed)
		}
		require.NoError(t, g.Close())
	})
}

// A peer that neither reads nor closes cannot keep a connection that has ended.
func TestLingeringIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		s.post(verbs.SendWR{Op: verbs.OpWrite, SGL: s.blank(1 << 20).whole(), Remote: remoteElsewhere})
		synctest.Wait()
		p.send(wire.Send(1, nil))
		requireTerminate(t, s.ended(), noBuffer, false)
		start := time.Now()
		for err := error(nil); err == nil; time.Sleep(100 * time.Millisecond) {
			require.Less(t, time.Since(start), time.Minute)
			_, err = p.conn.Write(eight)
		}
		require.InDelta(t, 10, time.Since(start).Seconds(), 0.5)
	})
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		s, _ := newRig(t, cfg).scripted()
		start := time.Now()
		require.NoError(t, s.p.Close())
		require.Equal(t, 200*time.Millisecond, time.Since(start))
	})
}

func TestReadRequestFlood(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, stalling(cfg))
		s, p := r.scripted()
		g := s.blank(stallSize)
		flood := make([][]byte, 2000)
		for i := range flood {
			flood[i] = wire.ReadRequest(uint32(i+1), elsewhere, stallSize, g.place())
		}
		bounded := requireGrowth(t, stallSize/2)
		p.send(flood...)
		requireTerminate(t, s.ended(), noBuffer, false)
		r.serves()
		bounded()
		got, _ := p.skipTo(wire.OpReadResponse)
		require.Equal(t, wire.Terminate(noBuffer, flood[scriptedDepth], wire.EchoUntagged), got)
	})
}

// A peer that sends without pause gets no more than its turn.
func TestFloodDoesNotStarveOthers(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		s, p := r.scripted()
		var burst []byte
		for range 5000 {
			burst = append(burst, p.out.Frame(writeRTR)...)
		}
		p.write(burst)
		done := make(chan struct{})
		go func() {
			defer close(done)
			for err := error(nil); err == nil; {
				_, err = p.conn.Write(burst)
			}
		}()
		r.serves()
		for i := 0; i < 20 && cfg.Network == nil; i++ { // there each connection has a goroutine
			require.LessOrEqual(t, emul.ReadTurn(s.qp), uint64(768<<10), "bytes read in one turn")
		}
		s.expectEmpty(s.rcq)
		require.NoError(t, s.qp.Err())
		require.NoError(t, s.ep.Close())
		p.conn.Close()
		<-done
	})
}

func TestIdleConnectionsHoldNoBuffer(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		const count, size = 50, 8 << 10
		r := newRig(t, cfg)
		bounded := requireGrowth(t, 2<<20+count*(size+96<<10))
		for range count {
			s, p := r.scriptedOn(nil, verbs.QPConfig{SendDepth: 1, RecvDepth: 1})
			s.postRecv(1, size)
			p.send(wire.Send(1, make([]byte, size)))
			s.expect(s.rcq, 1, verbs.StatusOK)
			p.sync(1) // a socket is idle, and gives up its buffer, only once the driver has it again
		}
		bounded()
	})
}

func TestThousandPendingHandshakes(t *testing.T) {
	count := 1000
	if testing.Short() {
		count = 100
	}
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		cfg.HandshakeTimeout = patience
		r := newRig(t, cfg)
		bounded := requireGrowth(t, 2<<20+int64(count)*24<<10)
		req := wire.Hex(wire.RequestVector)
		peers := make([]*peer, count)
		for i := range peers {
			peers[i] = r.dialRaw()
			peers[i].write(req[:i%len(req)])
		}
		r.serves()
		bounded()

		// Even the oldest still has its place.
		peers[0].write(req)
		require.Equal(t, peers[0].conn.LocalAddr().String(), r.next().RemoteAddr().String())
	})
}

func TestRequestsKeepTheOrderOfTheirConnections(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		r, start := newRig(t, cfg), time.Now()
		peers := []*peer{r.dialRaw(), r.dialRaw(), r.dialRaw(), r.dialRaw()}
		for _, i := range []int{3, 2, 1, 0} {
			if i == 2 {
				peers[i].conn.Close()
			} else {
				peers[i].write(wire.Hex(wire.RequestVector))
			}
			synctest.Wait()
		}
		for _, i := range []int{0, 1, 3} {
			require.Equal(t, peers[i].conn.LocalAddr().String(), r.next().RemoteAddr().String())
		}
		require.Zero(t, time.Since(start))

		// Silent connections delay a later one just once, however many they are.
		for range 10 {
			r.dialRaw()
		}
		r.dialRaw().write(wire.Hex(wire.RequestVector))
		r.next()
		require.Equal(t, 100*time.Millisecond, time.Since(start))
	})
}

func TestOldestHandshakeMakesRoom(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		cfg.HandshakeTimeout, cfg.MaxHandshakes = 2*patience, 4
		r := newRig(t, cfg)
		var peers []*peer
		for range 3 * cfg.MaxHandshakes {
			peers = append(peers, r.dialRaw())
		}
		r.serves()
		for _, p := range peers[:2*cfg.MaxHandshakes] {
			p.expectDropped()
		}
	})
}

// Requests that the application does not collect are bounded too.
func TestBacklogIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		cfg.MaxHandshakes = 4
		r := newRig(t, cfg)
		var err error
		r.ln, err = r.p.Listen("127.0.0.1:0", verbs.ListenConfig{Backlog: 2})
		require.NoError(t, err)
		for range 20 {
			r.dialRaw().write(wire.Hex(wire.RequestVector))
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		held := -1
		for ; err == nil; held++ {
			_, err = r.ln.Next(ctx)
		}
		require.Equal(t, 2+cfg.MaxHandshakes, held)
		r.serves()

		// One that finds no room in its time is rejected.
		var last *peer
		for range 3 {
			last = r.dialRaw()
			last.write(wire.Hex(wire.RequestVector))
			synctest.Wait()
		}
		start := time.Now()
		require.NotZero(t, last.readSetup()[16]&wire.R)
		require.Equal(t, 10*time.Second, time.Since(start))
	})
}

func TestHTTPClient(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		cfg.HandshakeTimeout = 2 * patience
		r := newRig(t, cfg)
		client := http.Client{Transport: &http.Transport{}, Timeout: patience}
		for _, scheme := range []string{"http", "https"} {
			_, err := client.Get(fmt.Sprintf("%s://%v/", scheme, r.ln.Addr()))
			require.Error(t, err)
			require.False(t, os.IsTimeout(err))
		}
		r.serves()
	})
}
