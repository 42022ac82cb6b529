package emul_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// Verbs promises neither of these, but UCX relies on both.

func TestRoCEDatagramsHaveTheirPacketTypeAsServiceLevel(t *testing.T) {
	onRoCEInBubble(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		table, err := r.dev.GIDs()
		require.NoError(t, err)
		for index, want := range []uint8{0, 9, 0, 10} {
			s := r.numbered(nil, verbs.QPConfig{Type: verbs.UD, GID: table[index]})
			ah, err := s.pd.CreateAH(s.qp.Addr(), verbs.AHConfig{GID: table[index], Route: verbs.Route{ServiceLevel: 5}})
			require.NoError(t, err)
			s.postRecv(1, verbs.GRHLen)
			s.post(verbs.SendWR{Op: verbs.OpSend, Dest: verbs.Dest{AH: ah, Num: s.qp.Num()}})
			var wc [1]verbs.Completion
			_, err = s.rcq.Wait(r.ctx, wc[:])
			require.NoError(t, err)
			assert.Equal(t, want, wc[0].Source.ServiceLevel, "GID %d", index)
		}
	})
}

func TestADatagramThatWaitsForADialHasBeenRead(t *testing.T) {
	onRoCEInBubble(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		s := r.numbered(nil, verbs.QPConfig{Type: verbs.UD})
		ln, err := r.network().Listen(netip.AddrPortFrom(localhost, 0))
		require.NoError(t, err)
		defer ln.Close()
		dest := s.destOf(verbs.QPAddr{GID: localhost.As16(), Num: uint32(netip.MustParseAddrPort(ln.Addr().String()).Port()) << 8})
		mr, err := s.pd.Alloc(1, 0)
		require.NoError(t, err)
		for mr.Bytes()[0] = 1; mr.Bytes()[0] <= 2; mr.Bytes()[0]++ {
			s.post(verbs.SendWR{Op: verbs.OpSend, SGL: []verbs.SGE{{Buf: mr.Bytes(), LKey: mr.LKey()}}, Dest: dest})
		}
		p := r.newScriptedPort(ln.Accept())
		p.skipFrame()
		p.write(shareFrame(0, true))
		for _, want := range []byte{1, 2} {
			_, packet := p.recv()
			assert.Equal(t, []byte{want}, packet.Payload)
		}
	})
}
