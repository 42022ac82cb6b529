package bench

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

func (r *rig) serveRPing(ctx context.Context, cfg RPingConfig) func() end[int] {
	return background(func() (int, error) { return ServeRPing(ctx, r.ln, cfg) })
}

func (r *rig) startRPing(ctx context.Context, cfg RPingConfig) func() end[int] {
	return background(func() (int, error) { return RPing(ctx, r.client, r.address, verbs.ResolveConfig{}, cfg) })
}

func TestRPing(t *testing.T) {
	for _, size := range []int{MinRPingSize, DefaultRPingSize, MaxRPingSize} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			r := plainRig(t)
			var sent, returned []string
			wait := r.serveRPing(r.ctx, RPingConfig{Size: MaxRPingSize, OnPing: func(b []byte) { sent = append(sent, string(b)) }})
			c := r.startRPing(r.ctx, RPingConfig{
				Size: size, Count: 3, Validate: true, OnPing: func(b []byte) { returned = append(returned, string(b)) },
			})()
			assert.Equal(t, end[int]{value: 3}, c)
			assert.Equal(t, end[int]{value: 3}, wait())
			require.Len(t, sent, 3)
			assert.Equal(t, sent, returned)
			assert.Len(t, sent[2], size-1)
			assert.Equal(t, "rdma-ping-2: CDEFGHIJKLMN", sent[2][:25])
		})
	}
}

func TestRPingInterrupted(t *testing.T) {
	r := plainRig(t)
	ctx, interrupt := context.WithCancel(r.ctx)
	defer interrupt()
	wait := r.serveRPing(r.ctx, RPingConfig{})
	assert.Equal(t, end[int]{value: 1}, r.startRPing(ctx, RPingConfig{OnPing: func([]byte) { interrupt() }})())
	assert.Equal(t, end[int]{value: 1}, wait())
}

func TestRPingTooLarge(t *testing.T) {
	r := plainRig(t)
	wait := r.serveRPing(r.ctx, RPingConfig{})
	assert.ErrorContains(t, r.startRPing(r.ctx, RPingConfig{Size: 65})().err, "is the server's -S at least 65?")
	assert.ErrorContains(t, wait().err, "the peer's size is larger than ours, 65 bytes against 64")
}

func TestRPingValidates(t *testing.T) {
	r := plainRig(t)
	wait := r.startRPing(r.ctx, RPingConfig{Validate: true})
	c := r.accept(verbs.ConnConfig{})
	for range 2 { // it goes through the motions, and writes nothing back
		assert.Equal(t, []byte{0, 0, 0, 64}, r.recv(c)[12:])
		r.send(c, make([]byte, 16))
	}
	assert.EqualError(t, wait().err, "round 0: data mismatch: byte 0 came back as 0x00, not 0x72")
}

func TestRPingPersistent(t *testing.T) {
	r := plainRig(t)
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	left := make(chan error, 8)
	wait := r.serveRPing(ctx, RPingConfig{Persistent: true, OnLeave: func(_ netip.AddrPort, _ int, err error) { left <- err }})

	r.dial(verbs.ConnConfig{}) // a client that stays silent holds up no other
	r.send(r.dial(verbs.ConnConfig{}), []byte("hello"))
	assert.ErrorContains(t, <-left, "the peer is not rping: it sent 5 bytes")
	r.send(r.dial(verbs.ConnConfig{}), []byte{15: 64}) // a buffer that it does not have
	assert.ErrorAs(t, <-left, new(*verbs.TerminateError))

	first, second := r.startRPing(r.ctx, RPingConfig{Count: 5}), r.startRPing(r.ctx, RPingConfig{Count: 7})
	require.NoError(t, errors.Join(first().err, second().err, <-left, <-left))
	stop()
	assert.Equal(t, end[int]{value: 12}, wait())
}

func TestRPingBadSettings(t *testing.T) {
	for _, cfg := range []RPingConfig{{Size: MinRPingSize - 1}, {Size: MaxRPingSize + 1}, {Count: -1}} {
		_, err := RPing(t.Context(), nil, "", verbs.ResolveConfig{}, cfg)
		assert.ErrorIs(t, err, verbs.ErrInvalid)
		assert.Equal(t, err, cfg.Check())
	}
}
