package tcpflow

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/pcapfile"
)

const (
	tcpHex  = "03e8 0001 00000007 00000009 6011 ffff 0000 0000 01010101 6869" // FIN, options, "hi"
	macsHex = "020000000001 020000000002"
)

var (
	ipv4 = wiretest.Hex("4500002e 00004000 40060000 7f000001 7f000002" + tcpHex)
	ipv6 = wiretest.Hex("60000000 0022 00 40 00000000000000000000000000000001 00000000000000000000000000000001 0600010400000000" + tcpHex)
)

func parse(link uint16, data []byte, snapped int) (Segment, error) {
	return new(Parser).Parse(pcapfile.Packet{LinkType: link, Data: data, Length: len(data) + snapped})
}

func TestLinkTypes(t *testing.T) {
	for _, c := range []struct {
		link   uint16
		header string
		ip     []byte
	}{
		{1, macsHex + "0800", ipv4},
		{1, macsHex + "8100 0005 86dd", ipv6},
		{1, macsHex + "88a8 0005 8100 0006 0800", ipv4},
		{0, "02000000", ipv4},
		{0, "1e000000", ipv6},
		{108, "00000002", ipv4},
		{12, "", ipv4}, {101, "", ipv6}, {228, "", ipv4}, {229, "", ipv6},
		{113, "0000 0304 0006 0000000000000000 0800", ipv4},
		{276, "86dd 0000 00000001 0304 00 06 0000000000000000", ipv6},
	} {
		src, dst := "127.0.0.1:1000", "127.0.0.2:1"
		if c.ip[0] == 0x60 {
			src, dst = "[::1]:1000", "[::1]:1"
		}
		want := Segment{Src: netip.MustParseAddrPort(src), Dst: netip.MustParseAddrPort(dst), Seq: 7, Ack: 9, ACK: true, FIN: true, Payload: []byte("hi"), Length: 2}
		frame := slices.Concat(wiretest.Hex(c.header), c.ip)
		got, err := parse(c.link, append(frame, "padding"...), 0)
		require.NoError(t, err)
		assert.Equal(t, want, got, "link type %d", c.link)

		for cut := 1; cut <= len(frame); cut++ {
			got, err := parse(c.link, frame[:len(frame)-cut], cut)
			if cut > len("opts"+"hi") {
				require.ErrorIs(t, err, ErrSnapped)
				continue
			}
			require.NoError(t, err)
			want.Payload = want.Payload[:max(0, 2-cut)]
			require.Equal(t, want, got)
		}
	}
}

func TestOffloadedPacketsHaveNoLength(t *testing.T) {
	for _, ip := range [][]byte{wiretest.With(ipv4, 2, 0, 0), wiretest.With(ipv6, 4, 0, 0)} {
		got, err := parse(linkRaw, ip, 70000)
		require.NoError(t, err)
		assert.Equal(t, "hi", string(got.Payload))
		assert.Equal(t, 70002, got.Length)
	}
}

func TestPacketsWithoutASegment(t *testing.T) {
	for i, c := range []struct {
		link uint16
		data []byte
		want error
	}{
		{127, ipv4, ErrLinkType},
		{linkEthernet, wiretest.Hex(macsHex + "0806"), ErrNotTCP},
		{linkRaw, wiretest.With(ipv4, 9, 17), ErrNotTCP},
		{linkRaw, wiretest.With(ipv6, 40, 58), ErrNotTCP},
		{linkRaw, wiretest.With(ipv4, 6, 0x20), ErrFragment},
		{linkRaw, wiretest.With(ipv6, 6, 44), ErrFragment},
		{linkRaw, wiretest.With(ipv4, 0, 0x44), ErrMalformed},
		{linkRaw, wiretest.With(ipv4, 3, 10), ErrMalformed},
		{linkRaw, wiretest.With(ipv4, 32, 0xF0), ErrMalformed},
		{linkRaw, wiretest.With(ipv6, 41, 200), ErrMalformed},
	} {
		_, err := parse(c.link, c.data, 0)
		assert.ErrorIs(t, err, c.want, "case %d", i)
	}
}
