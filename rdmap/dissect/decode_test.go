package dissect

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	wt "github.com/goiwarp/iwarp/internal/wiretest"
)

func fixture(tb testing.TB, name string) []byte {
	file, err := os.ReadFile(filepath.Join("..", "..", "testdata", "captures", name))
	require.NoError(tb, err)
	return file
}

// The counts are those of tshark 4.0.17.
func TestRecordedTraffic(t *testing.T) {
	for name, want := range map[string]struct{ conns, write, read, send, terminate, goodCRCs int }{
		"siw/rping":              {1, 3, 3, 12, 0, 0},
		"siw/rping-crc":          {1, 3, 3, 12, 0, 21},
		"siw/rping-crc-p2p":      {1, 4, 3, 12, 0, 22},
		"siw/rping-crc-5000":     {1, 3, 3, 12, 0, 39},
		"siw/rping-ipv6":         {1, 3, 3, 12, 0, 0},
		"siw/ucmatose":           {1, 0, 0, 20, 0, 0},
		"siw/rdma-client-server": {1, 0, 0, 2, 0, 0},
		"siw/pingpong":           {1, 0, 0, 51, 0, 0},
		"siw/pingpong-mpa1":      {1, 0, 0, 52, 0, 0},
		"siw/reject":             {1, 0, 0, 0, 0, 0},
		"siw/terminate":          {1, 0, 0, 1, 1, 2},
		"perftest/ib_read_lat":   {2, 0, 5, 22, 0, 0},
		"perftest/ib_send_bw":    {2, 2, 0, 27, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := decode(t, fixture(t, name+".pcap"))
			got, good := map[Type]int{}, 0
			for _, s := range r.summaries {
				for typ, n := range s.Messages {
					got[typ] += int(n)
				}
				good += int(s.FPDUs[CRCGood])
			}
			assert.Equal(t,
				[]int{want.conns, want.conns, want.write, want.read, want.read, want.send, want.terminate, want.goodCRCs},
				[]int{got[TypeMPARequest], got[TypeMPAReply], got[TypeWrite], got[TypeReadRequest], got[TypeReadResponse], got[TypeSend], got[TypeTerminate], good})
			assert.Empty(t, r.problems)
			assert.Zero(t, r.Violations)
		})
	}
}

var everythingLines = []string{
	"Read Request: RTR, 0 bytes from 0x2000 (STag 0x22) to 0x1000 (STag 0x11), MSN 1, CRC good",
	"Read Response: 0 bytes to 0x1000 (STag 0x11), CRC good",
	`Send: 5 bytes, MSN 1, CRC good, data "hello"`,
	"Send with Solicited Event and Invalidate: 2500 bytes, invalidates STag 0x33, MSN 2, 3 FPDUs, CRC good, data 1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b...",
	`Write: 9000 bytes to 0x2000 (STag 0x22), 3 FPDUs, CRC good, data "wwwwwwwwwwwwwwww"...`,
	"Immediate Data: 0102030405060708, MSN 3, CRC good",
	"Read Request: 1 byte from 0x2000 (STag 0x22) to 0x1000 (STag 0x11), MSN 2, 2 FPDUs, CRC good",
	"Atomic Request: FetchAdd at 0x2000 (STag 0x22), add 0x5, request 7, MSN 3, CRC good",
	"Atomic Request: CmpSwap at 0x2000 (STag 0x22), compare 0x1, swap 0x2, swap mask 0xff, request 8, MSN 4, CRC good",
	`Read Response: 1 byte to 0x1000 (STag 0x11), CRC good, data "r"`,
	"Atomic Response: was 0x2a, request 7, MSN 1, CRC good",
	"Atomic Response: was 0x2f, request 8, MSN 2, CRC good",
	`Send: 5 bytes, MSN 1, CRC good, data "hello"`,
	"Terminate: a message found no receive posted: Send with MSN 1 (error 1/2/2), CRC good",
}

func TestEveryMessage(t *testing.T) {
	for _, flags := range []byte{0, wt.C, wt.M, wt.C | wt.M} {
		want := strings.Join(everythingLines, "\n")
		if flags&wt.C == 0 {
			want = strings.ReplaceAll(want, ", CRC good", "")
		}
		r := everything(flags).decode(t)
		assert.Equal(t, want, strings.Join(r.lines(), "\n"), "flags %#x", flags)
		assert.Empty(t, r.problems)
	}
}

// TCP may cut, merge, repeat and reorder as it likes.
func TestSegmentationChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := everything(rapid.SampledFrom([]byte{wt.C, wt.C | wt.M}).Draw(t, "flags"))
		talk := dial(1000)
		var run []byte
		for i, p := range source.packets[2 : len(source.packets)-2] {
			run = append(run, p[headersLen:]...)
			if next := source.packets[i+3]; next[21] != p[21] || len(next) == headersLen {
				talk.mss = max(rapid.IntRange(1, 5000).Draw(t, "mss"), len(run)/50)
				talk.raw(map[bool]int{true: server}[p[21] == 7], run)
				run = nil
			}
		}
		packets := talk.close().packets
		rest := append(slices.Clone(packets[2:]), rapid.SliceOfN(rapid.SampledFrom(packets[2:]), 0, 9).Draw(t, "copies")...)
		r := decode(t, pcap(slices.Concat(packets[:2], rapid.Permutation(rest).Draw(t, "order")), 0))
		require.Empty(t, r.problems)
		require.Equal(t, strings.Join(everythingLines, "\n"), strings.ReplaceAll(strings.Join(r.lines(), "\n"), " [TCP cut inside the CRC]", ""))
	})
}

func TestManyConnections(t *testing.T) {
	var talks []*talk
	for port := range uint16(50) {
		talk := dial(2000 + port)
		if port%5 == 0 { // another protocol, which happens to carry FPDUs
			talk.raw(client, []byte("PUT /"), new(wt.Stream{CRC: true}).Frame(wt.Send(1, nil))).raw(server, []byte("M"), noise(1, 99))
		} else {
			talk.setup(wt.C).send(client, wt.Send(1, []byte{byte(port)}), wt.Send(2, []byte{byte(port)}))
		}
		talks = append(talks, talk.close())
	}
	var packets [][]byte
	for i := range talks[0].packets {
		for _, talk := range talks {
			packets = append(packets, talk.packets[i])
		}
	}
	// The second time round, the same ports are used again.
	r := decode(t, pcap(slices.Concat(packets, packets), 0))
	assert.Equal(t, Totals{Packets: 800, TCPConns: 100, Conns: 80, Messages: 320}, r.Totals)
	for _, m := range r.messages {
		assert.Equal(t, m.Src.Port(), 2000+uint16(m.Data[0]))
		assert.Equal(t, m.Src, r.summaries[m.Conn-1].Initiator)
	}
}

func TestSetupAfterAnotherProtocol(t *testing.T) {
	talk := dial(1000).raw(client, []byte("login")).raw(server, []byte("welcome")).setup(wt.C|wt.M).send(client, wt.Send(1, noise(1, 900)))
	assert.Equal(t, "mpa_request+markers mpa_reply+markers send1", talk.decode(t).outline())
}

func TestEndings(t *testing.T) {
	request := wt.Setup(wt.RequestKey, 0, 1)
	for want, talk := range map[string]*talk{
		"still open when the capture ends":                                  connect(0),
		"closed by the initiator (FIN), then closed by the responder (FIN)": connect(0).close(),
		"closed by the responder (FIN), then reset by the initiator (RST)":  connect(0).packet(server, fin|ack, nil).packet(client, rst, nil),
		"reset by the responder (RST), with the Request unanswered":         dial(1000).raw(client, request).packet(server, rst, nil),
		"rejected by the responder, then closed by the responder (FIN)":     connect(wt.R).packet(server, fin|ack, nil),
		"terminated by the initiator: an FPDU had a bad CRC (error 2/0/2)":  connect(0).send(client, wt.Terminate(wt.Code{2, 0, 2}, wt.Send(1, nil), wt.EchoUntagged)),
	} {
		assert.Contains(t, strings.ReplaceAll(talk.decode(t).summaries[0].String(), ": Send with MSN 1", "")+"\n", "  ending    "+want+"\n")
	}
}

func TestCallbackErrorStopsDecoding(t *testing.T) {
	stop, calls := errors.New("stop"), 0
	totals, err := Decode(bytes.NewReader(pcap(everything(0).packets, 0)), func(Event) error { calls++; return stop })
	assert.Equal(t, stop, err)
	assert.Equal(t, 1, calls)
	assert.EqualValues(t, 3, totals.Packets)
}

func TestNotACapture(t *testing.T) {
	_, err := Decode(strings.NewReader("hello"), new(result).add)
	assert.ErrorIs(t, err, ErrFormat)
}
