package ib_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/ib"
	wt "github.com/goiwarp/iwarp/internal/wiretest"
)

var rxeCaptures = []string{"rc", "naks", "unreliable", "unreliable-ipv6", "rping", "udaddy"}

// A captured packet is one that Soft-RoCE sent. See testdata/captures/rxe.
type captured struct {
	ip, udp   []byte // udp goes on to the ICRC
	transport []byte // from the BTH to the ICRC
	icrc      uint32
	ib.Packet
}

func rxePackets(tb testing.TB, name string) (all []captured) {
	file, err := os.ReadFile(filepath.Join("..", "..", "testdata", "captures", "rxe", name+".pcap"))
	require.NoError(tb, err)
	r, err := pcapgo.NewReader(bytes.NewReader(file))
	require.NoError(tb, err)
	for {
		data, _, err := r.ReadPacketData()
		if errors.Is(err, io.EOF) {
			require.NotEmpty(tb, all)
			return all
		}
		require.NoError(tb, err)
		ip := gopacket.NewPacket(data, r.LinkType(), gopacket.Lazy).NetworkLayer()
		udp := ip.LayerPayload()
		end := len(udp) - ib.ICRCLen
		c := captured{ip: ip.LayerContents(), udp: udp[:end], transport: udp[8:end], icrc: binary.LittleEndian.Uint32(udp[end:])}
		require.NoError(tb, c.Parse(c.transport))
		all = append(all, c)
	}
}

func letters(n int) []byte { return bytes.Repeat([]byte("abcdefghijklmnopqrstuvwxyz"), n/26+1)[:n] }

func TestRxePacketsAreMadeAgainByteForByte(t *testing.T) {
	for _, name := range rxeCaptures {
		for i, c := range rxePackets(t, name) {
			require.Equal(t, c.icrc, ib.ICRC(c.ip, c.udp), "%s %d", name, i+1)
			require.Equal(t, c.transport, c.Append(nil), "%s %d", name, i+1)

			var header [ib.GRHLen]byte
			copy(header[ib.GRHLen-len(c.ip):], c.ip)
			g, err := ib.ParseReceived(&header)
			require.NoError(t, err)
			want := binary.LittleEndian.AppendUint32(slices.Concat(c.ip, c.udp), c.icrc)
			got := g.AppendRoCEv2(nil, binary.BigEndian.Uint16(c.udp), &c.Packet, false)
			if g.IPv4() {
				// Linux numbers its IPv4 packets, which changes the checksum and the ICRC.
				end := len(want) - ib.ICRCLen
				want = wt.With(wt.With(want[:end], 4, 0, 0), 10, got[10:12]...)
				want = binary.LittleEndian.AppendUint32(want, ib.ICRC(want[:20], want[20:]))
			} else {
				got = wt.With(got, ib.GRHLen+6, 0, 0) // rxe has no UDP checksum
			}
			require.Equal(t, want, got, "%s %d", name, i+1)
		}
	}
}

func TestICRCCoversAllButWhatChangesOnTheWay(t *testing.T) {
	for name, variant := range map[string][]int{
		"unreliable":      {1, 8, 10, 11, 26, 27, 32},
		"unreliable-ipv6": {0, 1, 2, 3, 7, 46, 47, 52},
	} {
		c := rxePackets(t, name)[4]
		whole := slices.Concat(c.ip, c.udp)
		var ignored []int
		for i, b := range whole {
			if changed := wt.With(whole, i, b^1); ib.ICRC(changed[:len(c.ip)], changed[len(c.ip):]) == c.icrc {
				ignored = append(ignored, i)
			}
		}
		assert.Equal(t, variant, ignored, name)
	}
}

// The values are those that the program posted.
func TestRxeFields(t *testing.T) {
	const qp, key, imm = 0x11, 0x2F8, 0x01020304
	const stale = 0x7172737475767778 // rxe does not clear the field that a FetchAdd lacks
	none := []byte{}
	for _, c := range []struct {
		capture string
		number  int
		want    ib.Packet
	}{
		{"rc", 2, ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), DestQP: qp, PSN: 0xFFFFFE, Syndrome: ib.Ack, MSN: 1, Payload: none}},
		{"rc", 13, ib.Packet{Opcode: ib.RC.Op(ib.WriteOnlyImm), DestQP: qp, PSN: 5, Addr: 0x10000, RKey: key, Length: 7, Imm: imm, Payload: letters(7)}},
		{"rc", 15, ib.Packet{Opcode: ib.RC.Op(ib.ReadRequest), DestQP: qp, PSN: 6, Addr: 0x10000, RKey: key, Length: 602, Payload: none}},
		{"rc", 21, ib.Packet{Opcode: ib.RC.Op(ib.FetchAdd), DestQP: qp, PSN: 10, Addr: 0x10FA0, RKey: key, Data: 5, Compare: stale, Payload: none}},
		{"rc", 23, ib.Packet{Opcode: ib.RC.Op(ib.CmpSwap), DestQP: qp, PSN: 11, Addr: 0x10FA0, RKey: key, Compare: 5, Data: 9, Payload: none}},
		{"rc", 24, ib.Packet{Opcode: ib.RC.Op(ib.AtomicAcknowledge), DestQP: qp, PSN: 11, Syndrome: ib.Ack, MSN: 8, Data: 5, Payload: none}},
		{"naks", 2, ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), DestQP: 0x12, PSN: 0xFFFFFE, Syndrome: ib.RNR | 26, Payload: none}},
		{"naks", 8, ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), DestQP: 0x13, PSN: 0xFFFFFE, Syndrome: ib.NakAccess, Payload: none}},
		{"naks", 10, ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), DestQP: 0x14, PSN: 0xFFFFFE, Syndrome: ib.NakOperation, Payload: none}},
		{"naks", 11, ib.Packet{Opcode: ib.RC.Op(ib.SendOnlyInvalidate), DestQP: 0x15, PSN: 0xFFFFFE, Imm: 0x7777, Payload: letters(4)}},
		{"naks", 14, ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), DestQP: 0x16, PSN: 0xFFFFFB, Syndrome: ib.NakSequence, Payload: none}},
		{"unreliable", 6, ib.Packet{Opcode: ib.UD.Op(ib.SendOnlyImm), DestQP: 0x18, PSN: 0xFFFFFF, QKey: 0x11223344, SourceQP: 0x18, Imm: imm, Payload: letters(6)}},
	} {
		got := rxePackets(t, c.capture)[c.number-1].Packet
		got.AckRequest = false // the sender's choice
		assert.Equal(t, c.want, got, "%s %d", c.capture, c.number)
	}
}

func TestCutAsRxeDoes(t *testing.T) {
	for _, c := range []struct {
		capture     string
		first, last int
		whole       ib.Packet
	}{
		{"rc", 3, 5, ib.Packet{Opcode: ib.RC.Op(ib.SendOnlyImm), DestQP: 0x11, PSN: 0xFFFFFF, Solicited: true, AckRequest: true, Imm: 0x01020304, Payload: letters(601)}},
		{"rc", 9, 11, ib.Packet{Opcode: ib.RC.Op(ib.WriteOnly), DestQP: 0x11, PSN: 2, AckRequest: true, Addr: 0x10000, RKey: 0x2F8, Length: 600, Payload: letters(600)}},
		{"rc", 16, 18, ib.Packet{Opcode: ib.RC.Op(ib.ReadResponseOnly), DestQP: 0x11, PSN: 6, Syndrome: ib.Ack, MSN: 5, Payload: letters(602)}},
	} {
		var want, got [][]byte
		for _, p := range rxePackets(t, c.capture)[c.first-1 : c.last] {
			want = append(want, p.transport)
		}
		c.whole.Cut(ib.MTU256, func(p *ib.Packet) { got = append(got, p.Append(nil)) })
		assert.Equal(t, want, got, c.whole.Opcode)
	}
}

// The values are those that tshark 4.0 shows.
func TestRxeConnectionManager(t *testing.T) {
	const client, server = 0xEA62D505, 0xE962D505
	end := netip.MustParseAddrPort
	for _, c := range []struct {
		capture         string
		number, private int
		want            ib.CM
	}{
		{"rping", 1, 56, ib.CM{
			Kind: ib.CMRequest, LocalID: client, From: end("198.51.100.1:54586"), To: end("198.51.100.2:7174"),
			Service: ib.RC, QPN: 0x1B, PSN: 0xA7A394, MTU: 3, IRD: 1, ORD: 1, RetryCount: 7, RNRRetryCount: 7,
		}},
		{"rping", 2, 196, ib.CM{Kind: ib.CMReply, LocalID: server, RemoteID: client, QPN: 0x1B, PSN: 0xDCBF9D, IRD: 1, ORD: 1, RNRRetryCount: 7}},
		{"rping", 3, 224, ib.CM{Kind: ib.CMReadyToUse, LocalID: client, RemoteID: server}},
		{"rping", 16, 220, ib.CM{Kind: ib.CMDisconnectRequest, LocalID: client, RemoteID: server, QPN: 0x1B}},
		{"rping", 17, 224, ib.CM{Kind: ib.CMDisconnectReply, LocalID: server, RemoteID: client}},
		{"rping", 19, 148, ib.CM{Kind: ib.CMReject, RemoteID: 0xE862D505, Reason: ib.RejectNoListener}},
		{"udaddy", 1, 180, ib.CM{Kind: ib.CMResolveRequest, LocalID: 0xED62D505, From: end("198.51.100.1:47611"), To: end("198.51.100.2:7174")}},
		{"udaddy", 2, 136, ib.CM{Kind: ib.CMResolveReply, LocalID: 0xED62D505, QPN: 0x1C, QKey: 0x01234567}},
	} {
		p := rxePackets(t, c.capture)[c.number-1]
		assert.Equal(t, []any{ib.ManagementQPN, ib.ManagementQKey}, []any{p.DestQP, p.QKey})
		got, err := ib.ParseCM(p.Payload)
		require.NoError(t, err)
		c.want.Transaction, c.want.PrivateData = binary.BigEndian.Uint64(p.Payload[8:]), make([]byte, c.private)
		assert.Equal(t, c.want, got)
		assert.Equal(t, p.Payload[:32], got.Append(nil)[:32], "the headers of %v", got.Kind)

		c.want.PrivateData = letters(c.private)
		again, err := ib.ParseCM(c.want.Append(nil))
		require.NoError(t, err)
		assert.Equal(t, c.want, again)
	}
}

func FuzzCM(f *testing.F) {
	for _, p := range slices.Concat(rxePackets(f, "rping"), rxePackets(f, "udaddy")) {
		f.Add(p.Payload)
	}
	f.Fuzz(func(t *testing.T, mad []byte) {
		if m, err := ib.ParseCM(mad); err == nil {
			require.True(t, bytes.HasSuffix(mad, m.PrivateData))
			require.Len(t, m.Append(nil), ib.MADLen)
		}
	})
}
