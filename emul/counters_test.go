package emul_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// watchedPair has revision 1, and so no RTR. The server has spoken when it
// returns, so no nudge follows; one that went before is a Write of no bytes.
func watchedPair(t *testing.T, cfg emul.Config) *emultest.Pair {
	cfg.Revision = 1
	end := emultest.Config{Emul: cfg, TCP: true}
	p := emultest.NewPair(t, emultest.PairConfig{Client: end, Server: end, Conn: verbs.ConnConfig{Raw: true}})
	for _, way := range [][2]*verbs.Conn{{p.Client, p.Server}, {p.Server, p.Client}} {
		require.NoError(t, way[0].Send(t.Context(), nil))
		_, err := way[1].Recv(t.Context())
		require.NoError(t, err)
	}
	return p
}

// doEachKind moves size bytes by Write with immediate and by Read, adds to a
// word, and then Sends 5 bytes. It returns the peer's region.
func doEachKind(t *testing.T, p *emultest.Pair, size int) verbs.Remote {
	const access = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic
	local, err := p.Client.Alloc(size, access)
	require.NoError(t, err)
	remote, err := p.Server.Alloc(size, access)
	require.NoError(t, err)
	for _, wr := range []verbs.SendWR{
		{Op: verbs.OpWriteImm, SGL: []verbs.SGE{local.SGE()}},
		{Op: verbs.OpRead, SGL: []verbs.SGE{local.SGE()}},
		{Op: verbs.OpFetchAdd, SGL: []verbs.SGE{{Buf: local.Bytes()[:8], LKey: local.LKey()}}},
	} {
		wr.Remote = remote.Remote()
		require.NoError(t, p.Client.Do(t.Context(), wr))
	}
	require.NoError(t, p.Client.Send(t.Context(), []byte("hello")))
	for range 2 {
		_, err = p.Server.RecvMessage(t.Context())
		require.NoError(t, err)
	}
	return remote.Remote()
}

func countersOf(t *testing.T, object any) emul.Counters {
	c, err := emul.CountersOf(object)
	require.NoError(t, err)
	return c
}

func TestCountersTellWhatWasDone(t *testing.T) {
	const size = 1 << 20 // large enough to be received in place
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		p := watchedPair(t, cfg)
		before := countersOf(t, p.Client.QP).Sent
		doEachKind(t, p, size)
		client, server := countersOf(t, p.Client.QP), countersOf(t, p.Server.QP)
		out, in := client.Sent, client.Received
		assert.Equal(t, emul.Counters{
			Sent: emul.Traffic{
				Sends: 2, Writes: before.Writes + 1, Immediates: 1, ReadRequests: 1, AtomicRequests: 1,
				DataBytes: size + 5, FPDUs: out.FPDUs, WireBytes: out.WireBytes,
			},
			Received:  emul.Traffic{Sends: 1, ReadResponses: 1, AtomicResponses: 1, DataBytes: size, FPDUs: in.FPDUs, WireBytes: in.WireBytes},
			Succeeded: 6,
		}, client)
		assert.Greater(t, in.FPDUs, uint64(size/65535))
		assert.GreaterOrEqual(t, in.WireBytes, size+20*in.FPDUs, "each FPDU has a length, a header and a CRC field")
		assert.Equal(t, out, server.Received)
		assert.Equal(t, in, server.Sent)
	})
}

func TestCountersOfAFailureLastBeyondClose(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		p := watchedPair(t, cfg)
		sink, err := p.Client.Alloc(8, verbs.LocalWrite|verbs.RemoteWrite)
		require.NoError(t, err)
		require.Error(t, p.Client.Do(t.Context(), verbs.SendWR{Op: verbs.OpRead, SGL: []verbs.SGE{sink.SGE()}}))
		client, server := countersOf(t, p.Client.QP), countersOf(t, p.Server.QP)
		assert.Equal(t, []uint64{2, 1, 16}, []uint64{client.Succeeded, client.Failed, client.Flushed})
		assert.EqualValues(t, 1, client.Received.Terminates)
		assert.Equal(t, client.Received, server.Sent)

		dev := p.Client.PD.Device()
		assert.Equal(t, client, countersOf(t, dev))
		require.ErrorIs(t, p.Client.Close(), verbs.ErrUndelivered)
		assert.Equal(t, client, countersOf(t, p.Client.QP))
		assert.Equal(t, client, countersOf(t, dev))
	})
}

func TestDeviceCountersSumItsQPs(t *testing.T) {
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		var sends uint64
		var dev verbs.Device
		for i := range 3 {
			client, server := join(r, r)
			ping(client, server)
			if dev, sends = client.pd.Device(), sends+countersOf(t, client.qp).Sent.Sends; i == 0 {
				require.NoError(t, client.qp.Close())
			}
		}
		sum := countersOf(t, dev)
		assert.Equal(t, []uint64{3, 3, 3}, []uint64{sends, sum.Sent.Sends, sum.Received.Sends})

		_, err := emul.CountersOf(r.newPD())
		assert.ErrorIs(t, err, verbs.ErrInvalid)
	})
}
