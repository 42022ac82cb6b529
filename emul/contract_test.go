package emul_test

import (
	"cmp"
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/verbstest"
)

// A contractCase is a way to configure both ends, and what the client must then
// negotiate: a case that fell back to the defaults would prove nothing.
type contractCase struct {
	name           string
	client, server emul.Config
	host           string
	want           verbs.MPAInfo
}

func contractCases() []contractCase {
	// A device with none of the optional features, and limits within reach.
	plain := emul.DefaultProfile()
	plain.Features, plain.Limits.MaxMessage, plain.Limits.MaxSGE, plain.Limits.MaxReadSGE = 0, 1<<20, 6, 2
	memory := emultest.NewNetwork(emultest.NetworkConfig{})
	roce, infiniBand := emul.Config{Fabric: verbs.RoCE}, emul.Config{Fabric: verbs.InfiniBand}
	portableRoCE, memoryRoCE := emul.Config{Fabric: verbs.RoCE, Portable: true}, emul.Config{Fabric: verbs.RoCE, Network: memory}
	on, off := emul.CRCOn, emul.CRCOff
	return []contractCase{
		{name: "CRC", client: emul.Config{CRC: on},
			want: verbs.MPAInfo{Revision: 2, CRC: true, RTR: "read"}},
		{name: "NoCRC,WriteRTR", client: emul.Config{CRC: off, RTR: emul.RTRWrite}, server: emul.Config{CRC: off},
			want: verbs.MPAInfo{Revision: 2, RTR: "write"}},
		{name: "Portable", client: emul.Config{Portable: true}, server: emul.Config{Portable: true},
			want: verbs.MPAInfo{Revision: 2, CRC: true, RTR: "read"}},
		{name: "PortableClient,CRC,MarkersToServer,SendRTR",
			client: emul.Config{Portable: true, RTR: emul.RTRSend}, server: emul.Config{CRC: on, Markers: true},
			want: verbs.MPAInfo{Revision: 2, CRC: true, SendMarkers: true, RTR: "send"}},
		{name: "PortableServer,MarkersToClient,NoRTR",
			client: emul.Config{CRC: off, Markers: true, RTR: emul.NoRTR}, server: emul.Config{CRC: off, Portable: true},
			want: verbs.MPAInfo{Revision: 2, RecvMarkers: true}},
		{name: "Revision1,Unaligned", client: emul.Config{Revision: 1, CRC: on, Unaligned: true}, server: emul.Config{Unaligned: true},
			want: verbs.MPAInfo{Revision: 1, CRC: true}},
		{name: "SmallMSS,Markers", client: emul.Config{MSS: 536, CRC: on, Markers: true}, server: emul.Config{MSS: 536, Markers: true},
			want: verbs.MPAInfo{Revision: 2, CRC: true, SendMarkers: true, RecvMarkers: true, RTR: "read"}},
		{name: "IPv6,NoSpin,FixedDepths", host: "::1",
			client: emul.Config{CRC: on, Spin: verbs.None, FixedDepths: true}, server: emul.Config{Spin: verbs.None},
			want: verbs.MPAInfo{Revision: 2, CRC: true, RTR: "read"}},
		// No packet leaves this network, so the suite may use every address.
		{name: "InMemory,NoFeatures", host: "198.51.100.1",
			client: emul.Config{Network: memory, Profile: &plain}, server: emul.Config{Network: memory, Profile: &plain},
			want: verbs.MPAInfo{Revision: 2, CRC: true, RTR: "read"}},
		{name: "RoCE", client: roce, server: roce},
		{name: "InfiniBand", client: infiniBand, server: infiniBand},
		{name: "RoCE,Portable", client: portableRoCE, server: portableRoCE},
		{name: "RoCE,InMemory", host: "198.51.100.1", client: memoryRoCE, server: memoryRoCE},
	}
}

func contractBackend(cfg emul.Config) verbstest.Backend {
	return verbstest.Backend{Open: func() (verbs.Provider, error) { return emul.Open(cfg) }}
}

func TestContract(t *testing.T) {
	cases := contractCases()
	if testing.Short() {
		cases = []contractCase{cases[0], cases[3], cases[9]}
	}
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			if tc.host == "" {
				tc.host = "127.0.0.1"
			}
			if tc.host == "::1" {
				ln, err := net.Listen("tcp", "[::1]:0")
				if err != nil {
					t.Skipf("no IPv6 here: %v", err)
				}
				require.NoError(t, ln.Close())
			}
			t.Run("Negotiated", tc.negotiated)
			verbstest.Run(t, verbstest.Config{Client: contractBackend(tc.client), Server: contractBackend(tc.server), Host: tc.host})
		})
	}
}

func (tc contractCase) negotiated(t *testing.T) {
	ln, err := openEmulator(t, tc.server).Listen(net.JoinHostPort(tc.host, "0"), verbs.ListenConfig{})
	require.NoError(t, err)
	client, server := dialAndAccept(t, openEmulator(t, tc.client), ln, ln.Addr().String(), verbs.ResolveConfig{})
	for _, c := range []*verbs.Conn{client, server} {
		require.Equal(t, cmp.Or(tc.client.Fabric, verbs.IWARP), c.Endpoint.Device().Attr().Transport)
	}
	require.Equal(t, tc.want, client.Endpoint.Info().MPA)
	tc.want.SendMarkers, tc.want.RecvMarkers = tc.want.RecvMarkers, tc.want.SendMarkers
	require.Equal(t, tc.want, server.Endpoint.Info().MPA)
	require.Equal(t, tc.want.Revision == 1 || tc.client.FixedDepths, server.Peer.IRD == verbs.None, "the client's IRD is %d", server.Peer.IRD)
}

// It needs 5 GiB of memory.
func TestContractHuge(t *testing.T) {
	largest := emul.DefaultProfile().Limits.MaxMessage
	if heavy(t); int64(int(largest)) != largest {
		t.Skip("messages of 2 GiB need 64 bits")
	}
	backend := contractBackend(emul.Config{})
	verbstest.Run(t, verbstest.Config{Client: backend, Server: backend, LargestMessage: int(largest), Timeout: 5 * time.Minute})
}

func openEmulator(t *testing.T, cfg emul.Config) verbs.Provider {
	t.Helper()
	p, err := emul.Open(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func dialAndAccept(t *testing.T, p verbs.Provider, ln verbs.Listener, address string, route verbs.ResolveConfig) (client, server *verbs.Conn) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	accepted := make(chan error, 1)
	go func() {
		var err error
		server, err = verbs.Accept(ctx, ln, verbs.ConnConfig{})
		accepted <- err
	}()
	client, err := verbs.Dial(ctx, p, address, verbs.ConnConfig{Resolve: route})
	require.NoError(t, err)
	require.NoError(t, <-accepted)
	return client, server
}
