package emul_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// An echoer is one end of a 64-byte ping-pong that allocates nothing.
type echoer struct {
	*side
	send []verbs.SendWR
	recv []verbs.RecvWR
	wcs  [4]verbs.Completion
}

func newEchoer(s *side) *echoer {
	e := &echoer{side: s, send: []verbs.SendWR{{SGL: s.blank(64).whole()}}, recv: []verbs.RecvWR{{SGL: s.blank(64).whole()}}}
	_, err := s.qp.PostRecv(append(e.recv, e.recv...))
	require.NoError(s.t, err)
	return e
}

// hear polls until a message has come. The QP has one CQ.
func (e *echoer) hear() error {
	for {
		n, err := e.rcq.Poll(e.wcs[:])
		for i := range n {
			if wc := &e.wcs[i]; wc.Status != verbs.StatusOK || wc.Op == verbs.OpRecv {
				return wc.Err()
			}
		}
		if err != nil {
			return err
		}
	}
}

func (e *echoer) say() error {
	_, err := e.qp.PostSend(e.send)
	return err
}

func (e *echoer) repost() error {
	_, err := e.qp.PostRecv(e.recv)
	return err
}

// pingPong times round trips between two polling goroutines, and reports half of each.
func pingPong(b *testing.B, client, server *side) {
	c, s := newEchoer(client), newEchoer(server)
	var echo sync.WaitGroup
	echo.Go(func() {
		for s.hear() == nil && s.say() == nil && s.repost() == nil {
		}
	})
	const kept = 1 << 20
	trips := make([]time.Duration, 0, kept)
	b.ReportAllocs()
	for b.Loop() {
		start := time.Now()
		if c.say() != nil || c.hear() != nil {
			b.Fatal(c.qp.Err())
		}
		if len(trips) < kept {
			trips = append(trips, time.Since(start))
		}
		if err := c.repost(); err != nil {
			b.Fatal(err)
		}
	}
	require.NoError(b, client.ep.Disconnect())
	echo.Wait()
	slices.Sort(trips)
	b.ReportMetric(trips[len(trips)/2].Seconds()*1e6/2, "p50-µs")
	b.ReportMetric(trips[len(trips)*99/100].Seconds()*1e6/2, "p99-µs")
}

// A farm is two providers with one PD and CQ each, which all their QPs share.
type farm struct {
	rigs [2]*rig
	pds  [2]verbs.PD
	cfgs [2]verbs.QPConfig
}

func newFarm(t tester, fabric verbs.Transport) *farm {
	f := new(farm)
	for i := range f.rigs {
		r := newRig(t, emul.Config{Fabric: fabric})
		cq := r.newCQ(1024)
		f.rigs[i], f.pds[i], f.cfgs[i] = r, r.newPD(), verbs.QPConfig{SendCQ: cq, RecvCQ: cq, SendDepth: 16, RecvDepth: 16}
	}
	return f
}

func (f *farm) connect() (client, server *side) {
	from, to := f.rigs[0], f.rigs[1]
	if from.cfg.Fabric != verbs.IWARP {
		client, server = from.numbered(f.pds[0], f.cfgs[0]), to.numbered(f.pds[1], f.cfgs[1])
		connectBoth(client, server, verbs.QPParams{})
		return client, server
	}
	client = from.equip(from.resolve(to.ln.Addr().String()), f.pds[0], f.cfgs[0])
	connected := client.connect(verbs.ConnParams{})
	server = to.equip(to.next(), f.pds[1], f.cfgs[1])
	server.accept(verbs.ConnParams{})
	_, err := connected()
	require.NoError(from.t, err)
	return client, server
}

// populate connects pairs that each carry a message both ways and then stay idle.
func (f *farm) populate(pairs int) {
	var buffers [2][]verbs.SGE
	for i, r := range f.rigs {
		buffers[i] = r.register(f.pds[i], make([]byte, 4096), 0, allAccess).whole()
	}
	for range pairs {
		var ends [2]*side
		ends[0], ends[1] = f.connect()
		for i, from := range ends {
			to := ends[1-i]
			_, err := to.qp.PostRecv([]verbs.RecvWR{{SGL: buffers[1-i]}})
			require.NoError(to.t, err)
			from.post(verbs.SendWR{SGL: buffers[i]})
			to.expect(to.rcq, 0, verbs.StatusOK)
			to.expectEmpty(to.rcq) // which sends a fabric's acknowledgement
			from.expect(from.scq, 0, verbs.StatusOK)
		}
	}
}

func BenchmarkLatencyBesideIdleQPs(b *testing.B) {
	for _, idle := range []int{0, 1000} {
		b.Run(fmt.Sprint("idle=", idle), func(b *testing.B) {
			f := newFarm(b, verbs.IWARP)
			f.populate(idle)
			client, server := f.connect()
			pingPong(b, client, server)
		})
	}
}

// Another QP of the same two providers streams 1 MiB Writes, from a third goroutine.
func BenchmarkLatencyBesideBulk(b *testing.B) {
	f := newFarm(b, verbs.IWARP)
	source, sink := join(f.rigs[0], f.rigs[1])
	const size, depth = 1 << 20, 16
	write := []verbs.SendWR{{Op: verbs.OpWrite, SGL: source.region(noise(1, size)).whole(), Remote: sink.blank(size).Remote()}}
	ctx, stop := context.WithCancel(b.Context())
	var bulk sync.WaitGroup
	var writes int
	bulk.Go(func() {
		var wcs [depth]verbs.Completion
		for free := depth; ctx.Err() == nil; writes += free {
			for range free {
				if _, err := source.qp.PostSend(write); err != nil {
					b.Error(err)
					return
				}
			}
			free, _ = source.scq.Wait(ctx, wcs[:])
		}
	})
	start := time.Now()
	client, server := f.connect()
	pingPong(b, client, server)
	stop()
	bulk.Wait()
	b.ReportMetric(float64(writes)/time.Since(start).Seconds(), "bulk-MiB/s")
}

// Each operation runs to its completion, against a peer whose program sleeps.
func BenchmarkOperation(b *testing.B) {
	for _, portable := range []bool{false, true} {
		for _, op := range []verbs.Opcode{verbs.OpWrite, verbs.OpRead, verbs.OpFetchAdd} {
			for _, size := range []int{8, 64 << 10} {
				if op == verbs.OpFetchAdd && size != 8 {
					continue
				}
				b.Run(fmt.Sprintf("portable=%v/op=%v/size=%d", portable, op, size), func(b *testing.B) {
					cfg := emul.Config{Portable: portable}
					s, peer := join(newRig(b, cfg), newRig(b, cfg))
					wr := []verbs.SendWR{{Op: op, SGL: s.blank(size).whole(), Remote: peer.blank(size).Remote()}}
					var wc [1]verbs.Completion
					b.ReportAllocs()
					b.SetBytes(int64(size))
					for b.Loop() {
						_, err := s.qp.PostSend(wr)
						if err == nil {
							_, err = s.scq.Wait(s.ctx, wc[:])
						}
						if err != nil || wc[0].Status != verbs.StatusOK {
							b.Fatal(err, wc[0].Err())
						}
					}
				})
			}
		}
	}
}
