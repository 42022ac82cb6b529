package capture_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/capture"
	wt "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/rdmap/dissect"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	clientAddr = netip.MustParseAddrPort("[::ffff:127.0.0.1]:1000")
	serverAddr = netip.MustParseAddrPort("127.0.0.2:7")

	request = wt.Setup(wt.RequestKey, wt.C, 1)
	reply   = wt.Setup(wt.ReplyKey, wt.C, 1, []byte("yes"))
	hello   = new(wt.Stream{CRC: true}).Frame(wt.Send(1, []byte("hello")))
)

// A rig plays the emulator's part.
type rig struct {
	*capture.Writer
	file bytes.Buffer
}

func newRig(t *testing.T) *rig {
	r := new(rig)
	var err error
	r.Writer, err = capture.NewWriter(&r.file)
	require.NoError(t, err)
	return r
}

func (r *rig) client() emul.Tap { return r.Hooks().Tap(clientAddr, serverAddr, true) }
func (r *rig) server() emul.Tap { return r.Hooks().Tap(serverAddr, clientAddr, false) }

// packets lists the packets so far as their direction, flags and length.
func (r *rig) packets(t *testing.T) string {
	file, err := pcapgo.NewNgReader(bytes.NewReader(r.file.Bytes()), pcapgo.DefaultNgReaderOptions)
	require.NoError(t, err)
	var words []string
	for {
		data, _, err := file.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return strings.ReplaceAll(strings.Join(words, " "), ">S <S >", "open")
		}
		require.NoError(t, err)
		tcp := gopacket.NewPacket(data, file.LinkType(), gopacket.Default).Layer(layers.LayerTypeTCP).(*layers.TCP)
		word := map[bool]string{true: ">", false: "<"}[tcp.DstPort == 7]
		for flag, set := range map[string]bool{"S": tcp.SYN, "F": tcp.FIN, "R": tcp.RST, fmt.Sprint(len(tcp.Payload)): len(tcp.Payload) > 0} {
			if set {
				word += flag
			}
		}
		words = append(words, word)
	}
}

// summarize decodes a capture of one connection.
func summarize(t *testing.T, file []byte) (summary *dissect.Summary) {
	totals, err := dissect.Decode(bytes.NewReader(file), func(e dissect.Event) error {
		if s, ok := e.(*dissect.Summary); ok {
			summary = s
		}
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, 1, totals.Conns)
	require.EqualValues(t, len(summary.Problems), totals.Problems, "the file itself has a problem")
	return summary
}

func TestOnePacketPerFPDUAndWrittenAtOnce(t *testing.T) {
	for _, size := range []int{1, 7, 1 << 20} {
		r := newRig(t)
		tap := r.client()
		tap.Sent(wt.Setup(wt.RequestKey, wt.C|wt.M, 1))
		require.Equal(t, "open >20", r.packets(t))
		marked := new(wt.Stream{CRC: true, Markers: true}).Frame(wt.Send(1, make([]byte, 484)), wt.Send(2, make([]byte, 1000)))
		for piece := range slices.Chunk(slices.Concat(reply, marked), size) {
			tap.Received(piece)
		}
		tap.Sent(slices.Concat(hello, hello[:5]))
		require.Equal(t, "open >20 <23 <512 <1036 >32", r.packets(t))
		assert.Empty(t, summarize(t, r.file.Bytes()).Problems)

		require.NoError(t, r.Close())
		tap.Sent(hello)
		tap.Closed(false, false)
		assert.Nil(t, r.client())
		require.Equal(t, "open >20 <23 <512 <1036 >32 >5", r.packets(t))
	}
}

func TestLongestFPDU(t *testing.T) {
	r := newRig(t)
	tap := r.client()
	tap.Sent(request)
	tap.Received(reply)
	fpdu := new(wt.Stream{CRC: true}).Frame(wt.Write(wt.Place{}, make([]byte, 65535-14)))
	tap.Sent(bytes.Repeat(fpdu, 16))
	assert.Equal(t, "open >20 <23"+strings.Repeat(" >32772", 32)+" <", r.packets(t))
	s := summarize(t, r.file.Bytes())
	assert.Equal(t, map[dissect.CRC]int64{dissect.CRCGood: 16}, s.FPDUs)
	assert.Empty(t, s.Notes)
}

func TestBothEndsAppearOnce(t *testing.T) {
	for want, play := range map[string]func(client, server emul.Tap){
		"orderly: >32 >F <F": func(client, server emul.Tap) {
			client.Sent(hello)
			client.Closed(false, false)
			server.Received(hello)
			server.Closed(true, false)
			server.Closed(false, false)
		},
		"read before the write returned: >32 >32": func(client, server emul.Tap) {
			server.Received(hello[:9])
			client.Sent(slices.Concat(hello, hello))
			server.Received(hello[9:])
		},
		"never read: >32 <F >F": func(client, server emul.Tap) {
			client.Sent(hello)
			server.Closed(false, false)
			client.Closed(true, false)
			client.Closed(false, false)
		},
		"cut on the way: >9 >F": func(client, server emul.Tap) {
			client.Sent(hello)
			server.Received(hello[:9])
			server.Closed(true, false)
		},
		"reset: >32 <R": func(client, server emul.Tap) {
			client.Sent(hello)
			server.Closed(false, true)
			client.Closed(true, true)
			client.Closed(false, false)
		},
	} {
		r := newRig(t)
		client := r.client()
		client.Sent(request) // before the listener has taken the connection
		server := r.server()
		server.Received(request)
		server.Sent(reply)
		client.Received(reply)
		play(client, server)
		require.NoError(t, r.Close())
		name, packets, _ := strings.Cut(want, ":")
		assert.Equal(t, "open >20 <23"+packets, r.packets(t), name)
	}
}

func TestDamageOnTheWayIsRecorded(t *testing.T) {
	r := newRig(t)
	server, client := r.server(), r.client()
	server.Received(request)
	client.Sent(request)
	server.Sent(reply)
	client.Received(reply)
	client.Sent(hello)
	server.Received(wt.With(hello, 20, 'j'))
	assert.Equal(t, map[dissect.Kind]int64{dissect.KindBadCRC: 1}, summarize(t, r.file.Bytes()).Problems)
}

func TestPortsUsedAgainAndOtherProtocols(t *testing.T) {
	r := newRig(t)
	for range 2 {
		tap := r.server()
		tap.Received([]byte("GET"))
		tap.Closed(false, true)
	}
	assert.Equal(t, "open >3 <R open >3 <R", r.packets(t))
}

func TestSilentConnectionsKeepTheirPlace(t *testing.T) {
	r := newRig(t)
	silent := func(port uint16) { r.Hooks().Tap(netip.AddrPortFrom(clientAddr.Addr(), port), serverAddr, true) }
	tap := r.client()
	silent(1001)
	tap.Sent(request)
	silent(1002)
	require.NoError(t, r.Close())
	assert.Equal(t, "open open >20 open", r.packets(t))
}

type fullDisk struct{ room int }

var errFull = errors.New("no room")

func (d *fullDisk) Write(b []byte) (int, error) {
	if d.room--; d.room < 0 {
		return 0, errFull
	}
	return len(b), nil
}

func TestErrors(t *testing.T) {
	_, err := capture.Create(filepath.Join(t.TempDir(), "absent", "run.pcapng"))
	assert.ErrorIs(t, err, os.ErrNotExist)
	_, err = capture.NewWriter(&fullDisk{})
	assert.ErrorIs(t, err, errFull)

	disk := &fullDisk{room: 2}
	w, err := capture.NewWriter(disk)
	require.NoError(t, err)
	tap := w.Hooks().Tap(clientAddr, serverAddr, true)
	tap.Sent(request)
	tap.Received(reply)
	assert.ErrorIs(t, w.Close(), errFull)
	assert.ErrorIs(t, w.Close(), errFull)
	assert.Equal(t, -1, disk.room, "it wrote on after a failure")
}
