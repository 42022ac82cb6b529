package dissect

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/google/gopacket"
	"github.com/stretchr/testify/require"

	wt "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// survive holds Decode to what it promises for any input.
func survive(t *testing.T, file []byte) {
	var r result
	d := &decoder{each: r.add, maxHeld: 1 << 17}
	totals, err := d.run(bytes.NewReader(file), tcpflow.Limits{Conns: 4, Queued: 1 << 14})
	if errors.Is(err, ErrFormat) {
		return
	}
	require.NoError(t, err)
	require.Zero(t, d.held)
	require.Len(t, r.summaries, totals.Conns)
	require.Len(t, r.paths, totals.Paths)
	require.Zero(t, d.roce.flowUse.Len())
	require.Len(t, r.problems, int(totals.Problems))
	ended := map[int]bool{}
	for _, e := range r.events {
		text, conn := e.String(), 0
		switch e := e.(type) {
		case *Message:
			conn = e.Conn
		case *Problem:
			conn = e.Conn
		case *RoCEMessage:
			conn = e.Conn
		case *RoCESummary:
			ended[e.Conn], text = true, strings.ReplaceAll(text, "\n", "")
		case *Summary:
			ended[e.Conn], text = true, strings.ReplaceAll(text, "\n", "")
		}
		require.False(t, ended[conn], "after its summary: %s", text)
		require.False(t, strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }), "not safe to print: %q", text)
	}
}

func FuzzFile(f *testing.F) {
	for _, name := range []string{"siw/terminate.pcap", "siw/rping-ipv6.pcap", "siw/reject.pcap", "rxe/rc.pcap", "rxe/udaddy.pcap", "rxe/unreliable-ipv6.pcap"} {
		f.Add(fixture(f, name))
	}
	f.Add(pcap(connect(wt.M).send(client, wt.Send(1, make([]byte, 600)), wt.Write(here, nil)).close().packets, 0))
	f.Add(pcap(everything(wt.C).packets, 80))
	f.Fuzz(survive)
}

// FuzzStreams keeps the file and TCP intact, so that the fuzzer's time goes to
// iWARP. Each pair of bytes in the plan is a packet: what becomes of it, and its size.
func FuzzStreams(f *testing.F) {
	for _, flags := range []byte{0, wt.C, wt.M} {
		var sent [2][]byte
		for _, p := range everything(flags).packets {
			if from := map[bool]int{true: server}[p[21] == 7]; flags == wt.M && len(p) < 1200 || len(p) < 200 {
				sent[from] = append(sent[from], p[headersLen:]...)
			}
		}
		f.Add(sent[client], sent[server], []byte{0, 24, 1, 24, 0, 52, 1, 20, 2, 9, 4, 40, 6, 200, 0, 255}, uint8(0))
		f.Add(sent[client], sent[server], []byte{0, 24, 1, 24}, uint8(70))
	}
	f.Fuzz(func(t *testing.T, fromClient, fromServer, plan []byte, snap uint8) {
		talk, left := dial(1000), [2][]byte{fromClient, fromServer}
		for ; len(plan) >= 2; plan = plan[2:] {
			from, before := int(plan[0]&1), len(talk.packets)
			n := min(int(plan[1]), len(left[from]))
			talk.packet(from, ack|plan[0]>>4&(fin|rst), left[from][:n])
			left[from] = left[from][n:]
			switch packets := talk.packets; plan[0] >> 1 & 7 {
			case 1:
				talk.packets = packets[:before]
			case 2:
				packets[before], packets[before-1] = packets[before-1], packets[before]
			case 3:
				talk.seq[from] += uint32(plan[1]) << 9
			}
		}
		survive(t, pcap(talk.raw(client, left[client]).raw(server, left[server]).packets, int(snap)))
		_ = gopacket.NewPacket(fromClient, LayerTypeMPA, gopacket.DecodeOptions{SkipDecodeRecovery: true})
	})
}

func TestEveryDamagedByte(t *testing.T) {
	file := pcap(connect(wt.C|wt.M).send(client, wt.ULPDU("Terminate no buffer")).close().packets, 0)
	for i, b := range file {
		survive(t, file[:i])
		survive(t, wt.With(file, i, b^0x81))
	}
}
