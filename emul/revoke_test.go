package emul_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// Memory whose transfer is over may go, even while the next message, which was
// framed with it, waits for the socket.
func TestFinishedMemoryMayBeRevoked(t *testing.T) {
	small, large := noise(1, 4096), noise(2, 300_000)
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		cfg.SocketBuffer = 16 << 10
		t.Run("source of a Write", func(t *testing.T) {
			s, p := newRig(t, cfg).scripted()
			p.sync(1)
			done := s.region(small)
			s.post(
				verbs.SendWR{ID: 1, Op: verbs.OpWrite, SGL: done.whole(), Remote: remoteElsewhere},
				verbs.SendWR{ID: 2, SGL: s.region(large).whole()})
			p.expectMessage(wire.Write(elsewhere, small))
			if cfg.Network == nil { // which completes a batch's requests together
				s.expect(s.scq, 1, verbs.StatusOK)
			}
			require.NoError(t, done.Close())
			p.expectMessage(wire.Send(1, large))
			p.sync(2)
		})
		for name, grant := range map[string]func(s *side, g *region) wire.Place{
			"region that was Read": func(_ *side, g *region) wire.Place { return g.place() },
			"window that was Read": func(s *side, g *region) wire.Place {
				return placeOf(s.bind(g, 0, len(small), verbs.RemoteRead).Remote())
			},
		} {
			t.Run(name, func(t *testing.T) {
				s, p := newRig(t, cfg).scripted()
				done := grant(s, s.region(small))
				s.postRecv(1, 8)
				p.send(
					wire.ReadRequest(1, elsewhere, uint32(len(small)), done),
					wire.ReadRequest(2, elsewhere, uint32(len(large)), s.region(large).place()))
				p.expectMessage(wire.ReadResponse(elsewhere, small))
				p.send(sendInvalidate(done.STag))
				s.expect(s.rcq, 1, verbs.StatusOK)
				p.expectMessage(wire.ReadResponse(elsewhere, large))
				p.sync(3)
			})
		}
	})
}

// RFC 5040 §8.1.1, item 6: another connection's Write that has passed its checks
// must not land after the invalidation has completed.
func TestInvalidateWaitsForOtherConnections(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		placing, proceed := make(chan struct{}), make(chan struct{})
		var mu sync.Mutex
		var order []string
		note := func(what string) {
			mu.Lock()
			defer mu.Unlock()
			order = append(order, what)
		}
		cfg.Hooks = []emul.Hooks{{Placing: func([]byte) {
			close(placing)
			// A correct invalidation waits for this hook, so only time can end it.
			select {
			case <-proceed:
			case <-time.After(50 * time.Millisecond):
			}
			note("placed")
		}}}
		r := newRig(t, cfg)
		owner, p := r.scripted()
		p.sync(1)
		_, writer := r.scriptedOn(owner.pd, verbs.QPConfig{})
		g := owner.blank(8)
		writer.send(wire.Write(g.place(), eight))
		<-placing
		owner.do(verbs.SendWR{Op: verbs.OpLocalInvalidate, Invalidate: g.Remote().RKey})
		note("invalidated")
		close(proceed)
		writer.sync(1)
		mu.Lock()
		defer mu.Unlock()
		require.Equal(t, []string{"placed", "invalidated"}, order)
	})
}

// A peer that always has a Read waiting must not put off an invalidation, nor the
// work behind it.
func TestReadsDoNotStarveLocalWork(t *testing.T) {
	const reads, size = 16, 1_000_000
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		cfg.MSS = 1460
		s, p, _ := newRig(t, stalling(cfg)).answer(request(0, 0, 1, reads), verbs.ConnParams{})
		g := s.blank(size)
		var requests [][]byte
		for msn := range uint32(reads) {
			requests = append(requests, wire.ReadRequest(msn+1, elsewhere, size, g.place()))
		}
		p.send(requests...)
		p.recv()
		s.post(verbs.SendWR{Op: verbs.OpLocalInvalidate, Invalidate: s.blank(8).Remote().RKey}, verbs.SendWR{})
		got, served := p.skipTo(wire.OpReadResponse)
		require.Equal(t, wire.Send(1, nil), got)
		require.Less(t, served, 3*size, "bytes of Read Responses ahead of the Send")
	})
}
