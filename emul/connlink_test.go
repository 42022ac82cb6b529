package emul_test

import (
	"context"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// On a tardyNetwork a dialer's writes return long after the peer has the bytes,
// as when the writing goroutine loses its processor.
type tardyNetwork struct{ emul.Network }

func (n tardyNetwork) Dial(ctx context.Context, local, remote netip.AddrPort) (net.Conn, error) {
	c, err := n.Network.Dial(ctx, local, remote)
	return tardyConn{c}, err
}

type tardyConn struct{ net.Conn }

func (c tardyConn) Write(b []byte) (int, error) {
	defer time.Sleep(time.Millisecond)
	return c.Conn.Write(b)
}

func TestSendSucceedsThoughThePeerClosesBeforeItsWriteReturns(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		cfg.Network = tardyNetwork{cfg.Network}
		p := emultest.NewPair(t, emultest.PairConfig{Client: emultest.Config{Emul: cfg}})
		go func() {
			_, err := p.Server.Recv(t.Context())
			assert.NoError(t, err)
			assert.NoError(t, p.Server.Close())
		}()
		require.NoError(t, p.Client.Send(t.Context(), []byte("goodbye")))
		<-p.Client.Endpoint.Done()
		assert.ErrorIs(t, p.Client.QP.Err(), verbs.ErrDisconnected)
	})
}
