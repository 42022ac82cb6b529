package emultest_test

import (
	"bytes"
	"context"
	"fmt"
	"math/bits"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

func faulty(specs ...string) (cfg emultest.Config) {
	for _, spec := range specs {
		cfg.Faults = append(cfg.Faults, must(emultest.ParseFault(spec)))
	}
	return cfg
}

func faultyClient(t *testing.T, specs ...string) *emultest.Pair {
	return emultest.NewPair(t, emultest.PairConfig{Client: faulty(specs...)})
}

// stream sends up to n messages, one at a time, and gives those that arrived.
func stream(t *testing.T, from, to *verbs.Conn, n, size int) (got [][]byte, err error) {
	for range n {
		ctx := guard(t)
		_ = from.Send(ctx, make([]byte, size)) // the receiver tells what came of it
		msg, err := to.Recv(ctx)
		if err != nil {
			return got, err
		}
		got = append(got, msg)
	}
	return got, nil
}

func TestParseFault(t *testing.T) {
	for spec, want := range map[string]emultest.Fault{
		"cut:5":             {Kind: emultest.Cut, At: 5},
		"cut-byte:1-1024":   {Kind: emultest.CutByte, At: 1, UpTo: 1024},
		"stall:2-3:1.5s":    {Kind: emultest.Stall, At: 2, UpTo: 3, Duration: 1500 * time.Millisecond},
		"delay:1ms":         {Kind: emultest.Delay, Duration: time.Millisecond},
		"bandwidth:1048576": {Kind: emultest.Bandwidth, Rate: 1 << 20},
	} {
		assert.Equal(t, want, must(emultest.ParseFault(spec)))
		assert.Equal(t, spec, want.String())
	}
	assert.Equal(t, "device:1", must(emultest.ParseFault("device")).String())
	for _, spec := range []string{
		"", "snap", "cut:", "cut:0", "cut:-1", "cut:x", "cut:5-4", "cut:1-", "cut:1:1s", "stall:1:0s", "stall:1:x",
		"delay", "delay:5", "delay:-1s", "delay:25h", "bandwidth:0", "bandwidth:1T", "cut:99999999999999999999",
	} {
		_, err := emultest.ParseFault(spec)
		assert.ErrorIs(t, err, verbs.ErrInvalid, spec)
	}
	for _, f := range []emultest.Fault{
		{Kind: 99}, {Kind: emultest.Cut, At: -1}, {Kind: emultest.Cut, Rate: 1}, {Kind: emultest.Bandwidth},
		{Kind: emultest.Delay}, {Kind: emultest.Delay, At: 1, Duration: 1},
	} {
		assert.ErrorIs(t, emultest.ApplyFaults(new(emul.Config), 0, f), verbs.ErrInvalid, f)
	}
}

// Neither the handshake nor the segmentation changes which message is the third.
func TestCutCountsTheProgramsMessages(t *testing.T) {
	for name, ec := range map[string]emul.Config{
		"read RTR": {}, "write RTR": {RTR: emul.RTRWrite}, "send RTR": {RTR: emul.RTRSend}, "revision 1": {Revision: 1},
		"markers": {Markers: true}, "many FPDUs": {MSS: 200}, "both": {Markers: true, MSS: 700},
	} {
		bubble(t, name, func(t *testing.T) {
			client := faulty("cut:3")
			client.Emul = ec
			p := emultest.NewPair(t, emultest.PairConfig{Client: client, Server: emultest.Config{Emul: ec}})
			got, err := stream(t, p.Client, p.Server, 5, 3000)
			assert.Len(t, got, 2)
			assert.ErrorIs(t, err, verbs.ErrConnectionLost)
			<-p.Client.Endpoint.Done()
			assert.ErrorIs(t, p.Client.QP.Err(), verbs.ErrConnectionLost)
		})
	}
	bubble(t, "responder", func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{Server: faulty("cut:3")})
		got, _ := stream(t, p.Server, p.Client, 5, 0)
		assert.Len(t, got, 2)
	})
	t.Run("TCP", func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{Client: faulty("cut:3", "delay:1ms"), Server: emultest.Config{TCP: true}})
		got, err := stream(t, p.Client, p.Server, 5, 100)
		assert.Len(t, got, 2)
		assert.ErrorIs(t, err, verbs.ErrConnectionLost)
	})
}

// A byteCounter is a tap on what a provider receives.
type byteCounter struct{ n int }

func (c *byteCounter) Sent([]byte)       {}
func (c *byteCounter) Received(b []byte) { c.n += len(b) }
func (c *byteCounter) Closed(_, _ bool)  {}

func TestByteFaultsAreExact(t *testing.T) {
	for spec, want := range map[string]error{"cut-byte:1000": verbs.ErrConnectionLost, "stall-byte:1000": context.DeadlineExceeded} {
		bubble(t, spec, func(t *testing.T) {
			var received byteCounter
			hooks := []emul.Hooks{{Tap: func(_, _ netip.AddrPort, _ bool) emul.Tap { return &received }}}
			p := emultest.NewPair(t, emultest.PairConfig{Client: faulty(spec), Server: emultest.Config{Emul: emul.Config{Hooks: hooks}}})
			got, err := stream(t, p.Client, p.Server, 5, 600)
			assert.Len(t, got, 1)
			assert.ErrorIs(t, err, want)
			synctest.Wait()
			assert.Equal(t, 999, received.n)
		})
	}
}

func TestStall(t *testing.T) {
	bubble(t, "for good", func(t *testing.T) {
		p := faultyClient(t, "stall:2")
		got, err := stream(t, p.Client, p.Server, 5, 8)
		assert.Len(t, got, 1)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NoError(t, p.Server.QP.Err())

		big, target := must(p.Client.Alloc(4<<20, 0)), must(p.Server.Alloc(4<<20, rw))
		err = p.Client.Do(guard(t), verbs.SendWR{Op: verbs.OpWrite, SGL: sgl(big), Remote: target.Remote()})
		assert.ErrorIs(t, err, context.DeadlineExceeded, "the buffer on the way is bounded")
	})
	bubble(t, "for a while", func(t *testing.T) {
		p := faultyClient(t, "stall:2:30s")
		start := time.Now()
		assert.Len(t, must(stream(t, p.Client, p.Server, 5, 8)), 5)
		assert.InDelta(t, 30, time.Since(start).Seconds(), 0.1)
	})
}

func TestCorrupt(t *testing.T) {
	for _, markers := range []bool{false, true} {
		bubble(t, fmt.Sprint("the CRC catches it, markers ", markers), func(t *testing.T) {
			p := emultest.NewPair(t, emultest.PairConfig{Client: faulty("corrupt:2"), Server: emultest.Config{Emul: emul.Config{Markers: markers}}})
			got, err := stream(t, p.Client, p.Server, 5, 1000)
			assert.Len(t, got, 1)
			var term *verbs.TerminateError
			require.ErrorAs(t, err, &term)
			assert.Equal(t, [3]uint8{2, 0, 2}, [3]uint8{uint8(term.Layer), term.Type, term.Code})
		})
	}
}

func TestSeedDecidesEveryChoice(t *testing.T) {
	run := func(seed uint64) (data []byte) {
		synctest.Test(t, func(t *testing.T) {
			client, server := faulty("corrupt:1-10"), emultest.Config{Emul: emul.Config{CRC: emul.CRCOff}}
			client.Emul, client.Seed = server.Emul, seed
			p := emultest.NewPair(t, emultest.PairConfig{Client: client, Server: server})
			data = bytes.Join(must(stream(t, p.Client, p.Server, 10, 100)), nil)
		})
		return data
	}
	messages := map[int]bool{}
	for seed := range uint64(8) {
		data, flipped := run(seed), 0
		assert.Equal(t, data, run(seed))
		for i, b := range data {
			if flipped += bits.OnesCount8(b); b != 0 {
				messages[i/100] = true
			}
		}
		assert.Equal(t, 1, flipped, "with no CRC, one wrong bit is delivered")
	}
	assert.Greater(t, len(messages), 2)
}

func TestDelayAndBandwidth(t *testing.T) {
	bubble(t, "delay is paid once for a burst, which outlives its sender", func(t *testing.T) {
		p := faultyClient(t, "delay:50ms")
		time.Sleep(time.Second)
		start := time.Now()
		for range 10 {
			require.NoError(t, p.Client.Send(guard(t), nil))
		}
		require.NoError(t, p.Client.Close())
		for range 10 {
			must(p.Server.Recv(guard(t)))
		}
		assert.InDelta(t, 0.050, time.Since(start).Seconds(), 0.01)
		_, err := p.Server.Recv(guard(t))
		assert.ErrorIs(t, err, verbs.ErrDisconnected)
	})
	bubble(t, "bandwidth", func(t *testing.T) {
		p := faultyClient(t, "bandwidth:100K")
		source, target := must(p.Client.Alloc(1000<<10, 0)), must(p.Server.Alloc(1000<<10, rw))
		start := time.Now()
		require.NoError(t, p.Client.Do(guard(t), verbs.SendWR{Op: verbs.OpWrite, SGL: sgl(source), Remote: target.Remote()}))
		must(stream(t, p.Client, p.Server, 1, 0))
		assert.InDelta(t, 10.1, time.Since(start).Seconds(), 0.1)
	})
}

func TestConnectFaults(t *testing.T) {
	for _, side := range []int{0, 1} {
		for _, spec := range []string{"reject:2", "ignore:2", "cut-byte:10"} {
			bubble(t, fmt.Sprint(spec, " on side ", side), func(t *testing.T) {
				var cfgs [2]emultest.Config
				cfgs[side] = faulty(spec)
				ec := emul.Config{Network: emultest.NewNetwork(emultest.NetworkConfig{}), NoRedial: true}
				cfgs[0].Emul, cfgs[1].Emul = ec, ec
				client, server := emultest.Open(t, cfgs[0]), emultest.Open(t, cfgs[1])
				ln := must(server.Listen("127.0.0.1:0", verbs.ListenConfig{}))
				defer ln.Close()
				go func() {
					for ep, err := ln.Next(t.Context()); err == nil; ep, err = ln.Next(t.Context()) {
						assert.NoError(t, ep.Reject([]byte("heard")))
						ep.Close()
					}
				}()
				var errs []error
				start := time.Now()
				for range 3 {
					_, err := verbs.Dial(guard(t), client, ln.Addr().String(), verbs.ConnConfig{})
					errs = append(errs, err)
				}
				synctest.Wait()
				hit := 1
				var reject *verbs.RejectError
				switch spec {
				case "reject:2":
					require.ErrorAs(t, errs[hit], &reject)
					assert.Empty(t, reject.Peer.PrivateData)
				case "ignore:2":
					assert.ErrorIs(t, errs[hit], syscall.ETIMEDOUT)
					assert.InDelta(t, 10, time.Since(start).Seconds(), 0.5)
				default:
					hit = 0
					assert.NotErrorAs(t, errs[hit], &reject)
				}
				assert.ErrorContains(t, errs[1-hit], "heard")
				assert.ErrorContains(t, errs[2], "heard")
			})
		}
	}
}

func TestCallFaults(t *testing.T) {
	injected := func(t *testing.T, err error) {
		t.Helper()
		assert.ErrorIs(t, err, emultest.ErrInjected)
		assert.ErrorIs(t, err, syscall.ENOMEM)
	}
	bubble(t, "register", func(t *testing.T) {
		p := faultyClient(t, "register:3") // the connection has one region of its own
		must(p.Client.Alloc(8, 0))
		_, err := p.Client.PD.Register(make([]byte, 8), 0)
		injected(t, err)
		must(p.Client.Alloc(8, 0))
	})
	bubble(t, "post", func(t *testing.T) {
		p := faultyClient(t, "post:3")
		n, err := p.Client.QP.PostSend(make([]verbs.SendWR, 4))
		assert.Equal(t, 2, n)
		injected(t, err)
		assert.Equal(t, 2, must(p.Client.QP.PostSend(make([]verbs.SendWR, 2))))
	})
	bubble(t, "post-recv", func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{Server: faulty("post-recv:3"), Conn: verbs.ConnConfig{Receives: 1, Raw: true}})
		got, err := stream(t, p.Client, p.Server, 5, 8)
		assert.Len(t, got, 2)
		injected(t, err)
	})
}

func TestCompletionFaults(t *testing.T) {
	bubble(t, "completion", func(t *testing.T) {
		p := faultyClient(t, "completion:2")
		must(p.Client.QP.PostSend(make([]verbs.SendWR, 3)))
		for _, want := range []verbs.Status{verbs.StatusOK, verbs.StatusGeneralError, verbs.StatusFlushed} {
			assert.Equal(t, want, wait(t, p.Client.SendCQ).Status)
		}
		<-p.Server.Endpoint.Done()
	})
	bubble(t, "receive", func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{Server: faulty("receive:2")})
		got, err := stream(t, p.Client, p.Server, 5, 8)
		assert.Len(t, got, 1)
		var failed *verbs.CompletionError
		require.ErrorAs(t, err, &failed)
		assert.Equal(t, verbs.StatusGeneralError, failed.Status)
	})
	for spec, want := range map[string]verbs.EventType{"overrun:3": verbs.EventCQError, "device:3": verbs.EventDeviceFatal} {
		bubble(t, spec, func(t *testing.T) {
			p := faultyClient(t, spec)
			got, err := stream(t, p.Client, p.Server, 5, 8)
			assert.Len(t, got, 2)
			assert.Error(t, err)
			for must(p.Client.PD.Device().NextEvent(guard(t))).Type != want {
			}
			if _, err = p.Client.SendCQ.Poll(make([]verbs.Completion, 1)); want == verbs.EventCQError {
				assert.ErrorIs(t, err, verbs.ErrOverrun)
			} else {
				assert.ErrorIs(t, p.Client.QP.Err(), emultest.ErrInjected)
			}
		})
	}
}
