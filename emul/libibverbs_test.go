package emul_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// These test the calls that only a layer like libibverbs uses.

func onEveryFabric(t *testing.T, test configTest) {
	t.Run("iWARP", func(t *testing.T) { inBubble(t, test) })
	onFabrics(t, test)
}

func TestPostAllTakesAllOrNone(t *testing.T) {
	onEveryFabric(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		a, b := joinWith(r, r, verbs.QPConfig{SendDepth: 3}, verbs.ConnParams{})
		n, err := emul.PostAll(a.qp, []verbs.SendWR{{ID: 1}, {ID: 2, Op: verbs.OpRecv}})
		require.ErrorIs(t, err, verbs.ErrInvalid)
		require.Zero(t, n)
		n, err = emul.PostAll(a.qp, make([]verbs.SendWR, 4))
		require.ErrorIs(t, err, verbs.ErrQueueFull)
		require.Zero(t, n)

		for id := range uint64(3) {
			b.postRecv(id, 1)
		}
		n, err = emul.PostAll(a.qp, []verbs.SendWR{{ID: 7}, {ID: 8}, {ID: 9}})
		require.NoError(t, err)
		require.Equal(t, 3, n)
		a.expect(a.scq, 7, verbs.StatusOK)
	})
}

func TestStampIsTheTimeOfCompletion(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		a, b := joinByNumber(r, r, verbs.QPParams{})
		require.NoError(t, emul.StampCompletions(b.rcq))
		b.postRecv(1, 1)
		before := emul.Clock()
		a.do(verbs.SendWR{})
		after := emul.Clock()
		time.Sleep(time.Hour)
		wcs, times := make([]verbs.Completion, 2), make([]uint64, 2)
		n, err := emul.PollStamped(b.rcq, wcs, times)
		require.NoError(t, err)
		require.Equal(t, 1, n)
		require.LessOrEqual(t, times[0]-before, after-before)
		_, err = emul.PollStamped(b.rcq, wcs, times[:1])
		require.ErrorIs(t, err, verbs.ErrInvalid)
	})
}

func TestResizedQueuesKeepTheirEntries(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		pd := r.newPD()
		srq, err := pd.CreateSRQ(verbs.SRQConfig{Depth: 2})
		require.NoError(t, err)
		a, b := r.numbered(nil, verbs.QPConfig{}), r.numbered(pd, verbs.QPConfig{SRQ: srq, RecvCQ: r.newCQ(1)})
		connectBoth(a, b, verbs.QPParams{})
		sink := b.blank(6)
		receive := func(id int) error {
			_, err := srq.PostRecv([]verbs.RecvWR{{ID: uint64(id), SGL: sink.sgl(id, 1)}})
			return err
		}
		source := a.region([]byte("abcdef"))
		require.NoError(t, receive(0)) // so that the next two wrap around
		a.do(verbs.SendWR{SGL: source.sgl(0, 1)})
		b.expect(b.rcq, 0, verbs.StatusOK)
		for id := 1; id <= 5; id++ {
			if id == 3 {
				require.ErrorIs(t, receive(id), verbs.ErrQueueFull)
				require.ErrorIs(t, emul.ResizeSRQ(srq, 1), verbs.ErrInvalid)
				require.NoError(t, emul.ResizeSRQ(srq, 5))
			}
			require.NoError(t, receive(id))
		}
		require.ErrorIs(t, receive(0), verbs.ErrQueueFull)

		for id := 1; id <= 5; id++ {
			require.NoError(t, emul.ResizeCQ(b.rcq, id))
			a.do(verbs.SendWR{SGL: source.sgl(id, 1)})
		}
		require.ErrorIs(t, emul.ResizeCQ(b.rcq, 4), verbs.ErrInvalid)
		for id := range uint64(5) {
			b.expect(b.rcq, id+1, verbs.StatusOK)
		}
		require.Equal(t, "abcdef", string(sink.Bytes()))
		require.Equal(t, []int{5, 5}, []int{srq.Config().Depth, b.rcq.Depth()})
	})
}

func TestReregisterKeepsTheKey(t *testing.T) {
	onEveryFabric(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		a, b := join(r, r)
		old, buf := b.region([]byte("old")), make([]byte, 8)
		copy(buf, "new")
		window := b.bind(old, 0, 1, verbs.RemoteRead)
		kept, err := emul.Reregister(old.MR, b.pd, buf, 64, verbs.RemoteRead)
		require.ErrorIs(t, err, verbs.ErrBusy)
		require.Same(t, old.MR, kept)

		require.NoError(t, window.Close())
		_, err = emul.Reregister(old.MR, b.pd, buf, 64, verbs.RemoteRead)
		require.NoError(t, err)
		sink := a.blank(3)
		a.do(verbs.SendWR{Op: verbs.OpRead, SGL: sink.whole(), Remote: verbs.Remote{Addr: 64, RKey: old.Remote().RKey}})
		require.Equal(t, "new", string(sink.Bytes()))
	})
}

func TestWindowOfType1ServesItsDomain(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		_, binder := joinByNumber(r, r, verbs.QPParams{})
		g := binder.region([]byte("abcdef"))
		mw, err := emul.AllocMWType1(binder.pd)
		require.NoError(t, err)
		read := func(at verbs.Remote, want verbs.Status) string {
			a, b := r.numbered(nil, verbs.QPConfig{}), r.numbered(binder.pd, verbs.QPConfig{})
			connectBoth(a, b, verbs.QPParams{})
			sink := a.blank(2)
			a.post(verbs.SendWR{Op: verbs.OpRead, SGL: sink.whole(), Remote: at})
			a.expect(a.scq, 0, want)
			return string(sink.Bytes())
		}
		bind := func(offset int) verbs.Remote {
			binder.do(verbs.SendWR{Op: verbs.OpBindMW, Bind: verbs.Bind{MW: mw, MR: g.MR, Offset: offset, Length: 2, Access: verbs.RemoteRead}})
			return mw.Remote()
		}
		first := bind(1)
		require.Equal(t, "bc", read(first, verbs.StatusOK))
		second := bind(3)
		require.Equal(t, "de", read(second, verbs.StatusOK))
		read(first, verbs.StatusRemoteAccess)
		read(second.Add(1), verbs.StatusRemoteAccess)
		binder.do(verbs.SendWR{Op: verbs.OpBindMW, Bind: verbs.Bind{MW: mw}})
		read(second, verbs.StatusRemoteAccess)

		third := bind(0)
		binder.post(verbs.SendWR{Op: verbs.OpLocalInvalidate, Invalidate: third.RKey})
		require.ErrorContains(t, new(binder.expect(binder.scq, 0, verbs.StatusLocalProtection)).Err(), "type 1")
		require.NoError(t, binder.qp.Close())
		require.Equal(t, "ab", read(third, verbs.StatusOK))
		require.ErrorIs(t, g.Close(), verbs.ErrBusy)
		require.NoError(t, mw.Close())
		read(third, verbs.StatusRemoteAccess)
		require.NoError(t, g.Close())
	})
}

// Once a bind has completed, another QP's Write must no longer land in the old place.
func TestRebindingRevokesAtOnce(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		binder, _ := join(r, r)
		for range 10 {
			g := binder.blank(1 << 16)
			mw, err := emul.AllocMWType1(binder.pd)
			require.NoError(t, err)
			binder.do(verbs.SendWR{Op: verbs.OpBindMW, Bind: verbs.Bind{MW: mw, MR: g.MR, Length: 1 << 16, Access: verbs.RemoteWrite}})
			writer := r.equip(r.resolve(r.ln.Addr().String()), nil, verbs.QPConfig{})
			connected := writer.connect(verbs.ConnParams{})
			target := r.equip(r.next(), binder.pd, verbs.QPConfig{})
			target.accept(verbs.ConnParams{})
			_, err = connected()
			require.NoError(t, err)

			write := []verbs.SendWR{{Op: verbs.OpWrite, SGL: writer.region(noise(1, 1<<16)).whole(), Remote: mw.Remote()}}
			writer.do(write[0])
			var writing sync.WaitGroup
			writing.Go(func() {
				for wc := make([]verbs.Completion, 1); wc[0].Status == verbs.StatusOK; {
					if _, err := writer.qp.PostSend(write); err != nil {
						return
					}
					if _, err := writer.scq.Wait(r.ctx, wc); err != nil {
						return
					}
				}
			})
			binder.do(verbs.SendWR{Op: verbs.OpBindMW, Bind: verbs.Bind{MW: mw}})
			clear(g.Bytes())
			require.Error(t, target.ended())
			writing.Wait()
			sameBytes(t, make([]byte, 1<<16), g.Bytes(), "the old place")
		}
	})
}

func TestKeyedWindow(t *testing.T) {
	onEveryFabric(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		for name, c := range map[string]struct {
			change verbs.RKey
			access verbs.Access
		}{
			"":                       {0x5A, verbs.RemoteRead},
			"only in its low 8 bits": {0x100, verbs.RemoteRead},
			"a multiple of 8":        {1, verbs.RemoteAtomic},
		} {
			b, a := join(r, r)
			mw, err := b.pd.AllocMW()
			require.NoError(t, err)
			key := mw.Remote().RKey ^ c.change
			b.post(verbs.SendWR{Op: verbs.OpBindMW, Bind: verbs.Bind{
				MW: emul.KeyedMW{MW: mw, Key: key, ZeroBased: true}, MR: b.region([]byte("abcdef")).MR, Offset: 2, Length: 3, Access: c.access,
			}})
			if name != "" {
				require.ErrorContains(t, new(b.expect(b.scq, 0, verbs.StatusBindError)).Err(), name)
				continue
			}
			b.expect(b.scq, 0, verbs.StatusOK)
			sink := a.blank(2)
			a.do(verbs.SendWR{Op: verbs.OpRead, SGL: sink.whole(), Remote: verbs.Remote{Addr: 1, RKey: key}})
			require.Equal(t, "de", string(sink.Bytes()))
		}
	})
}

// datagramQP takes a UD QP from NewQP to RTS.
func (r *rig) datagramQP(key verbs.QKey, cq verbs.CQ) *side {
	s := r.furnish(emul.NewQP, nil, verbs.QPConfig{Type: verbs.UD, SendCQ: cq, RecvCQ: cq})
	attr := emul.QPAttr{Port: 1, QKey: key}
	for _, mask := range []emul.QPAttrMask{emul.AttrPKeyIndex | emul.AttrPort | emul.AttrQKey, 0, emul.AttrSendPSN} {
		attr.State++
		require.NoError(r.t, emul.ModifyQP(s.qp, attr, emul.AttrState|mask))
	}
	return s
}

func TestZeroIsAQKeyForNewQP(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		a, b := r.datagramQP(5, nil), r.datagramQP(0, nil)
		addr := r.numbered(nil, verbs.QPConfig{}).qp.Addr()
		addr.Num, addr.QKey = b.qp.Num(), 0
		b.postRecv(1, verbs.GRHLen)
		a.do(verbs.SendWR{Dest: a.destOf(addr)})
		b.expect(b.rcq, 1, verbs.StatusOK)
	})
}

func TestResetByModifyTakesCompletionsAway(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		cq := r.newCQ(0)
		var sides []*side
		for id := range uint64(4) {
			s := r.datagramQP(1, cq)
			s.postRecv(id, 1)
			require.NoError(t, emul.ModifyQP(s.qp, emul.QPAttr{State: verbs.QPError}, emul.AttrState))
			sides = append(sides, s)
		}
		for _, i := range []int{0, 2} {
			require.NoError(t, emul.ModifyQP(sides[i].qp, emul.QPAttr{State: verbs.QPReset}, emul.AttrState))
		}
		r.expect(cq, 1, verbs.StatusFlushed)
		r.expect(cq, 3, verbs.StatusFlushed)
		synctest.Wait()
		r.expectEmpty(cq)
	})
}
