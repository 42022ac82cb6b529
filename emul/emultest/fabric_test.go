package emultest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

var (
	fabrics = []verbs.Transport{verbs.RoCE, verbs.InfiniBand}
	qpTypes = []verbs.QPType{verbs.RC, verbs.UC, verbs.UD}
)

// postReceives posts n receives, each with room for a small datagram.
func postReceives(e *emultest.QPEnd, n int) {
	for range n {
		must(e.QP.PostRecv([]verbs.RecvWR{{SGL: sgl(must(e.Alloc(64, rw)))}}))
	}
}

// numbers sends the immediates from 1 to n in turn. It gives those that arrived, and the
// error of the first Send that failed.
func numbers(t *testing.T, p *emultest.QPPair, n int) (got []uint64, err error) {
	postReceives(p.Server, n)
	data := sgl(must(p.Client.Alloc(5, 0)))
	for i := 1; i <= n && err == nil; i++ {
		post(t, p.Client.QP, verbs.SendWR{Op: verbs.OpSendImm, Imm: uint64(i), SGL: data, Dest: p.Client.Dest})
		wc := wait(t, p.Client.SendCQ)
		err = wc.Err()
	}
	synctest.Wait()
	wcs := make([]verbs.Completion, n)
	for _, wc := range wcs[:must(p.Server.RecvCQ.Poll(wcs))] {
		got = append(got, wc.Imm)
	}
	return got, err
}

func TestPairsOnTheFabrics(t *testing.T) {
	for _, fabric := range fabrics {
		bubble(t, fabric.String(), func(t *testing.T) {
			p := emultest.NewPair(t, emultest.PairConfig{Fabric: fabric})
			assert.Equal(t, fabric, p.Server.PD.Device().Attr().Transport)
			assert.Len(t, must(stream(t, p.Server, p.Client, 3, 100)), 3)
			for _, kind := range qpTypes {
				p := emultest.NewQPPair(t, emultest.QPPairConfig{Fabric: fabric, QP: verbs.QPConfig{Type: kind}})
				assert.Equal(t, fabric, p.Client.PD.Device().Attr().Transport)
				assert.Equal(t, []uint64{1, 2, 3}, must(numbers(t, p, 3)), kind)
			}
		})
	}
	t.Run("TCP", func(t *testing.T) {
		p := emultest.NewQPPair(t, emultest.QPPairConfig{Client: emultest.Config{TCP: true}})
		postReceives(p.Server, 1)
		post(t, p.Client.QP, verbs.SendWR{})
		assert.Equal(t, verbs.StatusOK, wait(t, p.Server.RecvCQ).Status)
	})
	got := failures(t, func(tb emultest.TB) { emultest.NewQPPair(tb, emultest.QPPairConfig{Fabric: verbs.IWARP}) })
	require.Len(t, got, 1)
	assert.Contains(t, got[0], "roce")
}

// changeInFlight changes a buffer that the emulator may still read. It is strict mode's
// verdict on that which is tested, and not the race detector's.
//
//go:norace
func changeInFlight(b []byte) { b[0]++ }

func TestStrictOnTheFabrics(t *testing.T) {
	ud, noRetry := verbs.QPConfig{Type: verbs.UD}, verbs.QPParams{RNRRetryCount: verbs.None}
	sendEarly := func(t *testing.T, p *emultest.QPPair) {
		post(t, p.Client.QP, verbs.SendWR{Dest: p.Client.Dest})
		time.Sleep(10 * time.Millisecond)
		postReceives(p.Server, 1)
		wait(t, p.Client.SendCQ)
	}
	closeAH := func(early bool) func(*testing.T, *emultest.QPPair) {
		return func(t *testing.T, p *emultest.QPPair) {
			postReceives(p.Server, 1)
			if post(t, p.Client.QP, verbs.SendWR{Dest: p.Client.Dest}); !early {
				wait(t, p.Client.SendCQ)
			}
			require.NoError(t, p.Client.Dest.AH.Close())
		}
	}
	for name, tc := range map[string]struct {
		cfg     emultest.QPPairConfig
		program func(*testing.T, *emultest.QPPair)
		want    string
	}{
		"late receive":           {program: sendEarly},
		"late receive, no retry": {emultest.QPPairConfig{Params: noRetry}, sendEarly, "^no receive: a message reached QP"},
		"late UC receive":        {emultest.QPPairConfig{QP: verbs.QPConfig{Type: verbs.UC}}, sendEarly, "^message dropped: .*before any receive"},
		"late UD receive":        {emultest.QPPairConfig{QP: ud}, sendEarly, "^message dropped: "},
		"AH closed in time":      {emultest.QPPairConfig{QP: ud}, closeAH(false), ""},
		"AH closed early":        {emultest.QPPairConfig{QP: ud}, closeAH(true), `^address handle in use: .*posted at .*_test.go`},
		"AH left open": {want: "^left open: this address handle was never closed", program: func(_ *testing.T, p *emultest.QPPair) {
			must(p.Client.PD.CreateAH(p.Server.QP.Addr(), verbs.AHConfig{}))
		}},
		"buffer changed before a retry": {want: "^buffer changed: ", program: func(t *testing.T, p *emultest.QPPair) {
			mr := must(p.Client.Alloc(8, 0))
			post(t, p.Client.QP, verbs.SendWR{SGL: sgl(mr)})
			time.Sleep(time.Second)
			changeInFlight(mr.Bytes())
			postReceives(p.Server, 1)
			wait(t, p.Client.SendCQ)
		}},
		"work dropped by Reset": {program: func(t *testing.T, p *emultest.QPPair) {
			mr := must(p.Client.Alloc(8, rw))
			must(p.Client.QP.PostRecv([]verbs.RecvWR{{SGL: sgl(mr)}}))
			post(t, p.Client.QP, verbs.SendWR{SGL: sgl(mr)})
			synctest.Wait()
			require.NoError(t, p.Client.QP.Reset())
			mr.Bytes()[0]++
			require.NoError(t, mr.Close())
		}},
		"answer before the acknowledgement": {cfg: emultest.QPPairConfig{Client: faulty("stall:1:1s")}, program: func(t *testing.T, p *emultest.QPPair) {
			mr := must(p.Client.Alloc(8, 0))
			postReceives(p.Client, 1)
			postReceives(p.Server, 1)
			post(t, p.Client.QP, verbs.SendWR{SGL: sgl(mr)})
			post(t, p.Server.QP, verbs.SendWR{})
			wait(t, p.Client.RecvCQ)
			changeInFlight(mr.Bytes())
			wait(t, p.Client.SendCQ)
		}},
	} {
		bubble(t, name, func(t *testing.T) {
			got := failures(t, func(tb emultest.TB) { tc.program(t, emultest.NewQPPair(tb, tc.cfg)) })
			if tc.want == "" {
				require.Empty(t, got)
				return
			}
			require.NotEmpty(t, got)
			assert.Regexp(t, tc.want, got[0][len("strict: "):], "%q", got)
		})
	}
	bubble(t, "the accepting side sends first", func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{Fabric: verbs.RoCE, Client: emultest.Config{Emul: emul.Config{RTR: emul.NoRTR}}})
		start := time.Now()
		assert.Len(t, must(stream(t, p.Server, p.Client, 1, 1)), 1)
		assert.Zero(t, time.Since(start))
	})
}

func TestLoseAndNotReady(t *testing.T) {
	for _, kind := range qpTypes[1:] {
		bubble(t, kind.String(), func(t *testing.T) {
			p := emultest.NewQPPair(t, emultest.QPPairConfig{Server: faulty("lose:2", "lose:4"), QP: verbs.QPConfig{Type: kind}})
			assert.Equal(t, []uint64{1, 3, 5}, must(numbers(t, p, 5)))
			assert.EqualValues(t, 2, must(emul.CountersOf(p.Server.QP)).Received.Dropped)
		})
	}
	bubble(t, "retries do not count", func(t *testing.T) {
		p, start := emultest.NewQPPair(t, emultest.QPPairConfig{Server: faulty("rnr:1:1s", "rnr:3:1s")}), time.Now()
		assert.Equal(t, []uint64{1, 2}, must(numbers(t, p, 2)))
		assert.InDelta(t, time.Second, time.Since(start), float64(10*time.Millisecond))
		assert.Equal(t, []uint64{1}, must(numbers(t, p, 1)))
		assert.InDelta(t, 2*time.Second, time.Since(start), float64(10*time.Millisecond))
	})
	bubble(t, "once", func(t *testing.T) {
		p := emultest.NewQPPair(t, emultest.QPPairConfig{Server: faulty("rnr:2"), Params: verbs.QPParams{RNRRetryCount: 1}})
		assert.Equal(t, []uint64{1, 2, 3}, must(numbers(t, p, 3)))
		assert.EqualValues(t, 1, must(emul.CountersOf(p.Client.QP)).Received.Naks)
	})
	bubble(t, "no retry", func(t *testing.T) {
		p := emultest.NewQPPair(t, emultest.QPPairConfig{Server: faulty("rnr:2"), Params: verbs.QPParams{RNRRetryCount: verbs.None}})
		got, err := numbers(t, p, 3)
		assert.Equal(t, []uint64{1}, got)
		assert.ErrorContains(t, err, verbs.StatusRNRRetryExceeded.String())
	})
	for _, spec := range []string{"lose", "rnr:5:1s"} {
		err := emultest.ApplyFaults(new(emul.Config), 0, faulty(spec).Faults...)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "--fabric roce")
	}
}

func TestWireFaultsOnASharedStream(t *testing.T) {
	for spec, want := range map[string]struct {
		arrived int
		cause   string
		took    time.Duration
	}{
		"cut:3":              {2, "retries exceeded.*the peer has gone", 0},
		"cut-byte:300":       {2, "retries exceeded.*the peer has gone", 0},
		"corrupt:3":          {2, "retries exceeded.*the peer has gone", 0},
		"completion:3":       {3, "general error.*made to fail", 0},
		"stall:3:30s":        {5, "", 30 * time.Second},
		"stall-byte:300:30s": {5, "", 30 * time.Second},
		"delay:1s":           {5, "", 5 * time.Second},
		"bandwidth:100":      {5, "", 4 * time.Second},
	} {
		for range 8 { // either side may dial, and may have to send a second Request
			bubble(t, spec, func(t *testing.T) {
				p, start := emultest.NewQPPair(t, emultest.QPPairConfig{Client: faulty(spec)}), time.Now()
				got, err := numbers(t, p, 5)
				assert.GreaterOrEqual(t, time.Since(start), want.took)
				if spec == "cut-byte:300" {
					assert.InDelta(t, want.arrived, len(got), 1) // the second Request counts
				} else {
					assert.Len(t, got, want.arrived)
				}
				if want.cause == "" {
					assert.NoError(t, err)
					return
				}
				require.NoError(t, p.Client.QP.Reset())
				require.Error(t, err)
				assert.Regexp(t, want.cause, err.Error())
			})
		}
	}
}

func TestFaultsOnAFabricsConnections(t *testing.T) {
	for _, fabric := range fabrics {
		bubble(t, "cut", func(t *testing.T) {
			p := emultest.NewPair(t, emultest.PairConfig{Fabric: fabric, Client: faulty("cut:3")})
			got, err := stream(t, p.Client, p.Server, 5, 3000)
			assert.Len(t, got, 2)
			assert.ErrorIs(t, err, verbs.ErrConnectionLost)
		})
		for spec, want := range map[string]string{"reject": "rejected", "ignore": "10s"} {
			bubble(t, spec, func(t *testing.T) {
				p := emultest.NewQPPair(t, emultest.QPPairConfig{Fabric: fabric, Client: faulty(spec)})
				assert.Len(t, must(numbers(t, p, 1)), 1, "a QP that connects by number makes no connect")
				_, err := verbs.Dial(context.Background(), p.Client.Provider, "127.0.0.1:1", verbs.ConnConfig{})
				assert.ErrorContains(t, err, want)
			})
		}
	}
}

func TestCauseOutlastsAReset(t *testing.T) {
	bubble(t, "completion", func(t *testing.T) {
		p := emultest.NewQPPair(t, emultest.QPPairConfig{Client: faulty("completion")})
		post(t, p.Client.QP, verbs.SendWR{Op: verbs.OpWrite})
		time.Sleep(time.Second)
		require.NoError(t, p.Client.QP.Reset())
		wc := wait(t, p.Client.SendCQ)
		assert.NoError(t, p.Client.QP.Err())
		assert.ErrorContains(t, wc.Err(), "made to fail")
	})
}
