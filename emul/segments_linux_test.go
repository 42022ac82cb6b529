package emul_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// A sniffer sees the TCP segments that leave the interface "near".
type sniffer struct {
	t  *testing.T
	fd int
}

func sniff(t *testing.T) *sniffer {
	near, err := net.InterfaceByName("near")
	require.NoError(t, err)
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	require.NoError(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 256<<20))
	require.NoError(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: near.Index}))
	return &sniffer{t, fd}
}

// check requires that no segment so far ended inside a trailer. The capture must
// have begun between two FPDUs. It returns how many ended inside an FPDU, and how
// often the peer's window was closed.
func (s *sniffer) check() (cut, closedWindows int) {
	var stream []byte
	var first uint32
	ends := map[int]bool{}
	for buf := make([]byte, 1<<16); ; {
		n, from, err := unix.Recvfrom(s.fd, buf, 0)
		if err != nil {
			require.ErrorIs(s.t, err, unix.EAGAIN)
			break
		}
		tcp, _ := gopacket.NewPacket(buf[:n], layers.LayerTypeIPv4, gopacket.NoCopy).TransportLayer().(*layers.TCP)
		switch {
		case tcp == nil:
		case from.(*unix.SockaddrLinklayer).Pkttype != unix.PACKET_OUTGOING:
			if tcp.Window == 0 {
				closedWindows++
			}
		case len(tcp.Payload) > 0:
			if stream == nil {
				first = tcp.Seq
			}
			if at := int(int32(tcp.Seq - first)); at >= 0 {
				stream = append(stream, make([]byte, max(at+len(tcp.Payload)-len(stream), 0))...)
				ends[at+copy(stream[at:], tcp.Payload)] = true
			}
		}
	}
	require.NotEmpty(s.t, stream)
	at := 0
	for at < len(stream) {
		trailer := at + 2 + int(binary.BigEndian.Uint16(stream[at:]))
		end := (trailer+3)&^3 + 4
		for i := at + 1; i < end; i++ {
			if ends[i] {
				require.LessOrEqual(s.t, i, trailer, "a segment ends %d bytes into the trailer of the FPDU at %d", i-trailer, at)
				cut++
			}
		}
		at = end
	}
	require.Equal(s.t, len(stream), at, "the capture ends with an FPDU")
	return cut, closedWindows
}

// sendOddSizes sends a burst, whose receives are posted only when before returns.
func sendOddSizes(from, to *side, before func()) {
	const count, largest = 100, 60000
	random, data := rand.New(rand.NewPCG(1, 2)), from.region(noise(1, largest))
	for i := range count {
		from.post(verbs.SendWR{ID: uint64(i), SGL: data.sgl(0, 1+random.IntN([]int{300, 5000, largest}[i%3]))})
	}
	before()
	for i := range count {
		to.postRecv(uint64(i), largest)
	}
	for i := range count {
		from.expect(from.scq, uint64(i), verbs.StatusOK)
		to.expect(to.rcq, uint64(i), verbs.StatusOK)
	}
}

// What siw needs, seen on the wire, in the conditions that siw cannot bring about.
func TestTCPNeverCutsATrailer(t *testing.T) {
	if !isolated(t) {
		return
	}
	cfg := emul.Config{RecvWait: patience}
	connected := func(t *testing.T, cfg emul.Config) (client, server *side, nft func(string) string, wire *sniffer) {
		client, server, nft = linked(t, cfg)
		ping(client, server)
		ping(server, client)
		return client, server, nft, sniff(t)
	}
	t.Run("a closing window and short writes", func(t *testing.T) {
		client, server, _, wire := connected(t, cfg)
		sendOddSizes(client, server, func() { time.Sleep(time.Second) }) // the peer is stopped
		_, closed := wire.check()
		require.NotZero(t, closed)
	})
	t.Run("SACK blocks", func(t *testing.T) {
		client, server, nft, wire := connected(t, cfg)
		nft("add rule ip test link numgen random mod 100 < 2 drop")
		for range 4 {
			reverse := inBackground(func() error {
				g := server.blank(2 << 20)
				server.do(verbs.SendWR{Op: verbs.OpWrite, SGL: g.whole(), Remote: client.blank(2 << 20).Remote()})
				return nil
			})
			require.NoError(t, reverse())
			sendOddSizes(client, server, func() {})
		}
		cut, _ := wire.check()
		require.NotZero(t, cut, "no segment was shortened")
	})
	for _, mtu := range []int{1400, 1450} {
		t.Run(fmt.Sprint("the MTU falls to ", mtu), func(t *testing.T) {
			client, server, _, wire := connected(t, cfg)
			sendOddSizes(client, server, func() {})
			command(t, "ip link set near mtu %d", mtu)
			ping(client, server) // TCP notices as it sends
			ping(client, server)
			sendOddSizes(client, server, func() {})
			wire.check()
		})
	}
}

func TestLongWritesAtAnyMTU(t *testing.T) {
	if !isolated(t) {
		return
	}
	for _, mtu := range []int{1500, 1450} {
		t.Run(fmt.Sprint(mtu), func(t *testing.T) {
			client, server, _ := linkedAt(t, emul.Config{}, mtu)
			ping(client, server)
			for _, way := range [][2]*side{{client, server}, {server, client}} {
				from, to := way[0], way[1]
				const size = 4 << 20
				before := emul.EventsOf(from.qp).Writes
				from.do(verbs.SendWR{Op: verbs.OpWrite, SGL: from.blank(size).whole(), Remote: to.blank(size).Remote()})
				require.Less(t, emul.EventsOf(from.qp).Writes-before, uint32(size/mtu/10))
			}
		})
	}
}

// Loopback's own MSS is odd, which would cost a system call for each 64 KiB.
func TestLongWritesOnLoopback(t *testing.T) {
	client, server := join(newRig(t, emul.Config{}), newRig(t, emul.Config{}))
	for _, way := range [][2]*side{{client, server}, {server, client}} {
		from, to := way[0], way[1]
		const size = 400_000
		wr := verbs.SendWR{Op: verbs.OpWrite, SGL: from.blank(size).whole(), Remote: to.blank(size).Remote()}
		for range 50 { // the MSS starts at half the peer's window, and grows with it
			from.do(wr)
		}
		happens(t, "a long Write took one system call", func() bool {
			before := emul.EventsOf(from.qp).Writes
			from.do(wr)
			return emul.EventsOf(from.qp).Writes-before == 1
		})
	}
}
