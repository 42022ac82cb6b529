package emul_test

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/internal/memory"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

func TestSRQServerLosesNoBuffer(t *testing.T) {
	const size, rounds = 64, 3
	clients := 500
	if testing.Short() {
		clients = 50
	}
	buffers := 2 * clients
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		pd, cq := r.newPD(), r.newCQ(buffers)
		srq, err := pd.CreateSRQ(verbs.SRQConfig{Depth: buffers})
		require.NoError(t, err)
		pool := r.register(pd, make([]byte, buffers*size), 0, verbs.LocalWrite)
		give := func(id uint64) error {
			_, err := srq.PostRecv([]verbs.RecvWR{{ID: id, SGL: pool.sgl(int(id)*size, size)}})
			return err
		}
		for id := range buffers {
			require.NoError(t, give(uint64(id)))
		}
		sides, peers, owner := make([]*side, clients), make([]*peer, clients), map[verbs.QP]int{}
		for i := range clients {
			sides[i], peers[i] = r.scriptedOn(pd, verbs.QPConfig{SendCQ: cq, RecvCQ: cq, SRQ: srq, SendDepth: 1})
			owner[sides[i].qp] = i
		}

		// collect takes one completion, checks it and gives its buffer back.
		sent, got, failed := make([]int, clients), make([]int, clients), 0
		message := func(client, n int) []byte { return noise(byte(client*rounds+n), size) }
		wc := make([]verbs.Completion, 1)
		collect := func() {
			if i := owner[wc[0].QP]; wc[0].Status == verbs.StatusOK {
				require.Equal(t, message(i, got[i]), pool.sgl(int(wc[0].ID)*size, size)[0].Buf)
				got[i]++
			} else {
				failed++
			}
			require.NoError(t, give(wc[0].ID))
		}

		random := rand.New(rand.NewPCG(1, 2))
		for round := range rounds {
			var killed []*side
			for i, p := range peers {
				if p == nil {
					continue
				}
				halves := wire.Split(wire.Send(uint32(round+1), message(i, round)), size/2)
				fate := random.IntN(12)
				if fate > 3 {
					p.send(halves...)
					sent[i]++
					continue
				}
				p.send(halves[0]) // so that it dies holding a buffer
				switch fate {
				case 0:
					p.reset()
				case 1:
					p.closeWrite()
				case 2:
					p.send(halves[0])
				case 3:
					p.sync(1)
					require.NoError(t, sides[i].ep.Disconnect())
				}
				killed, peers[i] = append(killed, sides[i]), nil
			}
			for !slices.Equal(sent, got) {
				_, err := cq.Wait(r.ctx, wc)
				require.NoError(t, err)
				collect()
			}
			for _, s := range killed {
				require.Error(t, s.ended())
				require.NoError(t, s.qp.Drain(r.ctx))
				require.NoError(t, s.ep.Close())
			}
			for {
				n, err := cq.Poll(wc)
				require.NoError(t, err)
				if n == 0 {
					break
				}
				collect()
			}
		}
		require.Greater(t, failed, clients/4, "buffers that came back from dead clients")

		// One last client finds each buffer there, once.
		require.ErrorIs(t, give(0), verbs.ErrQueueFull)
		_, p := r.scriptedOn(pd, verbs.QPConfig{SendCQ: cq, RecvCQ: cq, SRQ: srq})
		seen := map[uint64]bool{}
		var sends [][]byte
		for i := range buffers {
			sends = append(sends, wire.Send(uint32(i+1), nil))
		}
		p.send(sends...)
		for range buffers {
			_, err := cq.Wait(r.ctx, wc)
			require.NoError(t, err)
			require.NoError(t, wc[0].Err())
			seen[wc[0].ID] = true
		}
		require.Len(t, seen, buffers)
	})
}

// scribble changes every word of b. Racing with a peer's Read is legal in RDMA,
// so the race detector is not told.
//
//go:norace
func scribble(b []byte) {
	for i := 0; i < len(b); i += 8 {
		b[i]++
	}
}

func TestReadOfChangingRegionKeepsItsCRC(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		const size = 1 << 20
		s, p := newRig(t, stalling(cfg)).scripted()
		g := s.blank(size)
		buf := g.Bytes()
		stop := make(chan struct{})
		var owner sync.WaitGroup
		owner.Go(func() {
			for {
				select {
				case <-stop:
					return
				default:
					scribble(buf)
				}
			}
		})
		defer owner.Wait()
		defer close(stop)

		// The peer checks each CRC.
		seen := map[byte]bool{}
		for msn := uint32(1); msn <= 8 || len(seen) < 2; msn++ {
			p.send(wire.ReadRequest(msn, elsewhere, size, g.place()))
			for last := false; !last; {
				segment := p.recv()
				require.EqualValues(t, wire.OpReadResponse, wire.Opcode(segment))
				if last = wire.IsLast(segment); wire.PlaceAt(segment[2:]) == elsewhere {
					seen[wire.Payload(segment)[0]] = true
				}
			}
		}
	})
}

// crossTraffic has both sides Read and Write size bytes at each other at once.
func crossTraffic(a, b *side, size int) {
	type memory struct{ source, target, sink *region }
	sides, mem := [2]*side{a, b}, [2]memory{}
	for i, s := range sides {
		mem[i] = memory{s.region(noise(byte(i), size)), s.blank(size), s.blank(size)}
		s.postRecv(3, 1)
	}
	for i, s := range sides {
		ours, theirs := mem[i], mem[1-i]
		s.post(
			verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: ours.sink.whole(), Remote: theirs.source.Remote()},
			verbs.SendWR{ID: 2, Op: verbs.OpWriteImm, SGL: ours.source.whole(), Remote: theirs.target.Remote()})
	}
	for i, s := range sides {
		s.expect(s.scq, 1, verbs.StatusOK)
		s.expect(s.scq, 2, verbs.StatusOK)
		s.expect(s.rcq, 3, verbs.StatusOK)
		sameBytes(s.t, mem[1-i].source.Bytes(), mem[i].sink.Bytes(), "what was Read")
		sameBytes(s.t, mem[1-i].source.Bytes(), mem[i].target.Bytes(), "what was Written")
	}
}

func TestMutualReadsAndWritesDoNotDeadlock(t *testing.T) {
	size := 64 << 20
	if scaledDown() {
		size = 4 << 20
	}
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		cfg.SocketBuffer = 16 << 10
		a, b := join(newRig(t, cfg), newRig(t, cfg))
		crossTraffic(a, b, size)
	})
}

// RFC 7306 §5.3.
func TestAtomicsAcrossConnections(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		const clients, each = 4, 200
		r := newRig(t, cfg)
		pd := r.newPD()
		word := r.register(pd, make([]byte, 8), 0, allAccess)
		var peers []*peer
		for range clients {
			_, p := r.scriptedOn(pd, verbs.QPConfig{})
			peers = append(peers, p)
		}
		// QPs seldom meet within one atomic, so a goroutine contends for the word's upper half.
		counter := (*uint64)(unsafe.Pointer(&word.Bytes()[0]))
		var stop atomic.Bool
		var rival sync.WaitGroup
		var added uint32
		rival.Go(func() {
			for ; !stop.Load(); added++ {
				if atomic.AddUint64(counter, 1<<32); added%1024 == 0 && runtime.GOMAXPROCS(0) == 1 {
					time.Sleep(time.Microsecond) // lets Go's poller run
				}
			}
		})
		defer stop.Store(true)
		seen := map[uint32]bool{}
		for msn := range uint32(each) {
			for _, p := range peers {
				p.send(wire.FetchAdd(msn+1, msn, word.place(), 1, 0))
			}
			for _, p := range peers {
				seen[uint32(binary.BigEndian.Uint64(wire.Payload(p.recv())[4:]))] = true
			}
		}
		stop.Store(true)
		rival.Wait()
		require.Len(t, seen, clients*each)
		require.Equal(t, uint64(added)<<32|clients*each, atomic.LoadUint64(counter))
	})
}

// Without the network between them, atomics meet all the time.
func TestAtomicsUnderContention(t *testing.T) {
	rivals, each := 4, 1_000_000
	if scaledDown() {
		each /= 20
	}
	word := new(uint64)
	var all sync.WaitGroup
	for range rivals {
		all.Go(func() {
			for range each {
				memory.Update(unsafe.Slice((*byte)(unsafe.Pointer(word)), 8), (&rdmap.AtomicRequest{Op: rdmap.FetchAdd, Data: 1}).Apply)
			}
		})
	}
	all.Wait()
	require.EqualValues(t, rivals*each, *word)
}

// RFC 5040 §8.1.1, item 10.
func TestOverrunHarmsNoOtherCQ(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		client, server := join(r, r)
		small := r.newCQ(1)
		s, p := r.scriptedOn(nil, verbs.QPConfig{RecvCQ: small})
		var sends [][]byte
		for i := range small.Depth() + 1 {
			s.postRecv(0, 1)
			sends = append(sends, wire.Send(uint32(i+1), nil))
		}
		p.send(sends...)
		require.ErrorIs(t, s.ended(), verbs.ErrOverrun)
		p.expect(wire.Terminate(wire.Code{0, 0, 0}, nil, wire.EchoNone))
		ping(client, server)
	})
}

func TestLargestMessage(t *testing.T) {
	heavy(t)
	if strconv.IntSize < 64 {
		t.Skip("needs a 64-bit address space")
	}
	size := int(emul.DefaultProfile().Limits.MaxMessage)
	require.EqualValues(t, int64(2<<30), size)
	// Each page is marked, so that a misplaced segment shows.
	source, sink := make([]byte, size), make([]byte, size)
	for i := 0; i < size; i += 4096 {
		binary.BigEndian.PutUint32(source[i+4092:], uint32(i+1))
	}
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		a, b := join(newRig(t, cfg), newRig(t, cfg))
		from, err := a.pd.Register(source, allAccess)
		require.NoError(t, err)
		to, err := b.pd.Register(sink, allAccess)
		require.NoError(t, err)
		for _, op := range []verbs.Opcode{verbs.OpSend, verbs.OpWriteImm, verbs.OpRead} {
			clear(sink)
			cq := b.scq
			if op == verbs.OpRead {
				b.post(verbs.SendWR{Op: op, SGL: []verbs.SGE{to.SGE()}, Remote: from.Remote()})
			} else {
				cq = b.rcq
				_, err = b.qp.PostRecv([]verbs.RecvWR{{SGL: []verbs.SGE{to.SGE()}}})
				require.NoError(t, err)
				a.do(verbs.SendWR{Op: op, SGL: []verbs.SGE{from.SGE()}, Remote: to.Remote()})
			}
			require.EqualValues(t, size, b.expect(cq, 0, verbs.StatusOK).Length)
			sameBytes(t, source, sink, "the "+op.String())
		}
	})
}
