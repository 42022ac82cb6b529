package emul_test

import (
	"bytes"
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

func onRoCEInBubble(t *testing.T, test configTest) { inBubble(t, as(verbs.RoCE, test)) }

// A dialing is a Connect in progress.
type dialing struct {
	verbs.ActiveEndpoint
	peer verbs.Peer
	err  chan error
}

func (r *rig) dialWith(data []byte, attach func(verbs.Endpoint) error) *dialing {
	ep, err := r.p.Resolve(r.ctx, r.ln.Addr().String(), verbs.ResolveConfig{})
	require.NoError(r.t, err)
	require.NoError(r.t, attach(ep))
	c := &dialing{ActiveEndpoint: ep, err: make(chan error, 1)}
	go func() {
		var err error
		c.peer, err = ep.Connect(r.ctx, verbs.ConnParams{PrivateData: data})
		c.err <- err
	}()
	return c
}

func (r *rig) nextRequest() verbs.PassiveEndpoint {
	ep, err := r.ln.Next(r.ctx)
	require.NoError(r.t, err)
	return ep
}

func numbered(kind verbs.QPType, num uint32) func(verbs.Endpoint) error {
	return func(ep verbs.Endpoint) error { return emul.AttachNumber(ep, kind, num, 0) }
}

func isClosed(c <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestAskingForADatagramAddress(t *testing.T) {
	onRoCEInBubble(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		data := bytes.Repeat([]byte{7}, 181)
		require.ErrorIs(t, <-r.dialWith(data, numbered(verbs.UD, 0)).err, verbs.ErrInvalid)

		c := r.dialWith(data[:180], numbered(verbs.UD, 0))
		server := r.nextRequest()
		assert.Equal(t, data[:180], server.Peer().PrivateData)
		require.ErrorIs(t, emul.AttachNumber(server, verbs.UD, 1<<24, 0), verbs.ErrInvalid)
		require.NoError(t, emul.AttachNumber(server, verbs.UD, 99, 0x1234))
		require.ErrorIs(t, server.Accept(verbs.ConnParams{PrivateData: data[:137]}), verbs.ErrInvalid)
		require.NoError(t, server.Accept(verbs.ConnParams{PrivateData: data[:1]}))
		require.NoError(t, <-c.err)
		assert.Len(t, c.peer.PrivateData, 136)
		attr, kind, err := emul.ConnectionAttr(c.ActiveEndpoint)
		require.NoError(t, err)
		assert.Equal(t, []any{verbs.UD, uint32(99), verbs.QKey(0x1234)}, []any{kind, attr.DestQP, attr.QKey})
	})
}

func TestAnUnmanagedSideSaysWhenItIsReady(t *testing.T) {
	onRoCEInBubble(t, func(t *testing.T, cfg emul.Config) {
		open := 0
		cfg.Hooks = []emul.Hooks{{Created: func(any) error { open++; return nil }, Closed: func(any, bool) { open-- }}}
		r := newRig(t, cfg)
		before := open
		c := r.dialWith(nil, func(ep verbs.Endpoint) error {
			require.ErrorIs(t, emul.Establish(ep), verbs.ErrInvalid)
			require.ErrorIs(t, emul.SetAckTimeout(ep, 32), verbs.ErrInvalid)
			require.NoError(t, emul.SetAckTimeout(ep, 12))
			return numbered(verbs.RC, 5)(ep)
		})
		server := r.nextRequest()
		require.NoError(t, numbered(verbs.RC, 6)(server))
		require.NoError(t, server.Accept(verbs.ConnParams{}))
		require.NoError(t, <-c.err)
		attr, _, err := emul.ConnectionAttr(c.ActiveEndpoint)
		require.NoError(t, err)
		assert.EqualValues(t, 12, attr.Timeout)

		assert.False(t, isClosed(emul.Established(server)))
		require.NoError(t, emul.Establish(c.ActiveEndpoint))
		assert.True(t, isClosed(emul.Established(server)))
		assert.False(t, isClosed(server.Done()))
		require.NoError(t, c.Close())
		assert.True(t, isClosed(server.Done()))
		require.NoError(t, server.Close())
		assert.Equal(t, before, open)
	})
}

func TestADeclinedRequestIsRepeatedLikeARefusedOne(t *testing.T) {
	onRoCEInBubble(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		c := r.dialWith(nil, numbered(verbs.RC, 5))
		require.NoError(t, emul.Decline(r.nextRequest()))
		require.ErrorIs(t, <-c.err, syscall.ECONNREFUSED)
	})
	onRoCEInBubble(t, func(t *testing.T, cfg emul.Config) {
		cfg.RefusedWait = time.Second
		r := newRig(t, cfg)
		c := r.dialWith(nil, numbered(verbs.RC, 5))
		require.NoError(t, emul.Decline(r.nextRequest()))
		require.NoError(t, r.nextRequest().Reject(nil))
		var rejected *verbs.RejectError
		require.ErrorAs(t, <-c.err, &rejected)
	})
}

func TestAResetQPOutlivesItsEndpoint(t *testing.T) {
	onRoCEInBubble(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		pd, err := r.dev.AllocPD()
		require.NoError(t, err)
		cq, err := r.dev.CreateCQ(verbs.CQConfig{})
		require.NoError(t, err)
		qp, err := emul.NewQP(pd, verbs.QPConfig{SendCQ: cq, RecvCQ: cq})
		require.NoError(t, err)
		for range 2 {
			c := r.dialWith(nil, func(ep verbs.Endpoint) error { return emul.Attach(ep, qp) })
			server := r.nextRequest()
			require.NoError(t, numbered(verbs.RC, 6)(server))
			require.NoError(t, server.Accept(verbs.ConnParams{}))
			require.NoError(t, <-c.err)
			assert.True(t, isClosed(emul.Established(server)))
			require.NoError(t, emul.ModifyQP(qp, emul.QPAttr{State: verbs.QPReset}, emul.AttrState))
			assert.True(t, isClosed(server.Done()))
			require.NoError(t, c.Close())
		}
	})
}

func TestAKeptQPOutlastsItsPeer(t *testing.T) {
	onRoCEInBubble(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		s := r.furnish(emul.NewQP, nil, verbs.QPConfig{})
		c := r.dialWith(nil, func(ep verbs.Endpoint) error { return errors.Join(emul.KeepQP(ep), emul.Attach(ep, s.qp)) })
		server := r.nextRequest()
		require.NoError(t, numbered(verbs.RC, 6)(server))
		require.NoError(t, server.Accept(verbs.ConnParams{}))
		require.NoError(t, <-c.err)
		require.NoError(t, server.Close())
		require.True(t, isClosed(c.Done()))
		s.requireState(verbs.QPReadyToSend)

		s.post(verbs.SendWR{Op: verbs.OpSend})
		var wc [1]verbs.Completion
		_, err := s.scq.Wait(r.ctx, wc[:])
		require.NoError(t, err)
		assert.Equal(t, verbs.StatusRetryExceeded, wc[0].Status)
	})
}

func TestGroupRoute(t *testing.T) {
	local, group := netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("225.1.2.3")
	for fabric, want := range map[verbs.Transport]string{verbs.RoCE: "225.1.2.3", verbs.InfiniBand: "ff12:401b:ffff::101:203"} {
		r := newRig(t, emul.Config{Fabric: fabric})
		route, err := emul.GroupRoute(r.dev, local, group)
		require.NoError(t, err)
		assert.True(t, route.Global)
		assert.Equal(t, want, route.GID.Addr().String())
		_, err = emul.GroupRoute(r.dev, local, local)
		require.ErrorIs(t, err, verbs.ErrInvalid)
	}
}
