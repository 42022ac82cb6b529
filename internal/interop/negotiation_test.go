package interop

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// labSiw skips a test that must know how siw was built.
func labSiw(t *testing.T) {
	t.Helper()
	onDevice.addr(t)
	if !labHas("siw") {
		t.Skip("needs the lab's siw, whose settings are known")
	}
}

func emulatorWith(cfg emul.Config) stack {
	return stack{"emul", iwarp.Config{Backend: "emul", Emul: cfg}}
}

func exchange(t *testing.T, c, s *verbs.Conn) {
	t.Helper()
	require.NoError(t, both(testContext(t), func(ctx context.Context) error {
		if err := ask(ctx, c, []byte("hello"), []byte("world")); err != nil {
			return err
		}
		return c.Endpoint.Disconnect()
	}, func(ctx context.Context) error { return answer(ctx, s, []byte("hello"), []byte("world")) }))
}

func TestNegotiationAsClient(t *testing.T) {
	labSiw(t)
	// As responder siw echoes the Request's CRC flag, even if it is built to want CRCs.
	for name, tt := range map[string]struct {
		cfg  emul.Config
		want verbs.MPAInfo
	}{
		"Default":     {emul.Config{}, verbs.MPAInfo{Revision: 2, CRC: true, RTR: "read"}},
		"Portable":    {emul.Config{Portable: true}, verbs.MPAInfo{Revision: 2, CRC: true, RTR: "read"}},
		"NoCRC":       {emul.Config{CRC: emul.CRCOff}, verbs.MPAInfo{Revision: 2, RTR: "read"}},
		"WriteRTR":    {emul.Config{RTR: emul.RTRWrite}, verbs.MPAInfo{Revision: 2, CRC: true, RTR: "write"}},
		"AnyRTR":      {emul.Config{RTR: emul.RTRSend | emul.RTRWrite | emul.RTRRead}, verbs.MPAInfo{Revision: 2, CRC: true, RTR: "write"}},
		"NoRTR":       {emul.Config{RTR: emul.NoRTR}, verbs.MPAInfo{Revision: 2, CRC: true}},
		"FixedDepths": {emul.Config{FixedDepths: true}, verbs.MPAInfo{Revision: 2, CRC: true, RTR: "read"}},
		"Revision1":   {emul.Config{Revision: 1}, verbs.MPAInfo{Revision: 1, CRC: true}},
	} {
		t.Run(name, func(t *testing.T) {
			c, s := connect(t, emulatorWith(tt.cfg), onDevice, verbs.ConnConfig{})
			require.Equal(t, tt.want, c.Endpoint.Info().MPA)
			exchange(t, c, s)
		})
	}
	t.Run("MarkersAreRefused", func(t *testing.T) {
		ln, _ := onDevice.listen(t)
		_, err := verbs.Dial(testContext(t), emulatorWith(emul.Config{Markers: true}).open(t), ln.Addr().String(), verbs.ConnConfig{})
		require.ErrorAs(t, err, new(*verbs.RejectError))
	})
}

func TestNegotiationAsServer(t *testing.T) {
	labSiw(t)
	for _, server := range []stack{onEmulator, onPortable} {
		t.Run(server.name, func(t *testing.T) {
			want := verbs.MPAInfo{Revision: 2, CRC: true}
			if labHas("p2p") {
				want.RTR = "read"
			} else if labHas("mpa1") {
				want.Revision = 1
			}
			c, s := connect(t, onDevice, server, verbs.ConnConfig{})
			require.Equal(t, want, s.Endpoint.Info().MPA)
			exchange(t, c, s)
		})
	}
}
