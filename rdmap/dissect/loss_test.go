package dissect

import (
	"bytes"
	"io"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	wt "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

func TestWhatTheCaptureLacks(t *testing.T) {
	// Packets 3 and 4 are the setup, 5 a Send, 6 to 8 one FPDU, 9 to 11 a Write's
	// three, and 12 to 14 a Read and a Send.
	talk := connect(wt.C).
		send(client, wt.Send(1, nil), wt.Send(2, noise(1, 3000))).
		send(client, wt.Split(wt.Write(there, noise(2, 300)), 100)...).
		send(client, wt.ReadRequest(1, here, 0, there)).
		send(server, wt.ReadResponse(here, nil)).
		send(client, wt.Send(3, nil)).
		close()
	const tail = " read_request1 read_response send3"
	whole := pcap(talk.packets, 0)
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"nothing":           {whole, "send1 send2 write" + tail},
		"TCP's handshake":   {pcap(talk.without(1, 2), 0), "send1 send2 write" + tail},
		"both handshakes":   {pcap(talk.without(1, 4), 0), "!missing_handshake send1 send2 write" + tail},
		"up to mid-FPDU":    {pcap(talk.without(1, 6), 0), "!missing_handshake write+partial" + tail},
		"the Request":       {pcap(talk.without(3, 3), 0), "!missing_handshake send1 send2 write" + tail},
		"the Reply":         {pcap(talk.without(4, 4), 0), "!gap !missing_handshake send1 send2 write" + tail},
		"a message":         {pcap(talk.without(5, 5), 0), "!gap send2 write" + tail},
		"an FPDU's start":   {pcap(talk.without(6, 6), 0), "send1 !gap write+partial" + tail},
		"an FPDU's middle":  {pcap(talk.without(7, 7), 0), "send1 !gap send2+partial write" + tail},
		"a middle segment":  {pcap(talk.without(10, 10), 0), "send1 send2 !gap write+partial" + tail},
		"a last segment":    {pcap(talk.without(11, 11), 0), "send1 send2 !gap" + tail + " !incomplete"},
		"a request":         {pcap(talk.without(12, 12), 0), "send1 send2 write !gap read_response send3"},
		"the last message":  {pcap(talk.without(14, 14), 0), "send1 send2 write read_request1 read_response !gap"},
		"payloads":          {pcap(talk.packets, headersLen+30), "send1 !snap_length send2+partial write+partial read_request1+partial read_response send3"},
		"all but headers":   {pcap(talk.packets, headersLen+2), "!snap_length"},
		"half of a header":  {pcap(talk.packets, headersLen-2), "!snap_length"},
		"the end of a file": {whole[:len(whole)-120], "send1 send2 write read_request1 read_response !truncated_file"},
		"a sane length":     {wt.With(whole, len(whole)-headersLen-8, 0xFF), "send1 send2 write" + tail + " !damaged_file"},
		"a known link type": {wt.With(whole, 23, 127), "!skipped_packets"},
	} {
		assert.Equal(t, c.want, decode(t, c.file).outline(), name)
	}

	r := decode(t, pcap(talk.without(7, 7), 0))
	assert.EqualValues(t, 1448, r.summaries[0].Missing)
	assert.EqualValues(t, 3000, r.messages[1].Length)
	assert.Equal(t, CRCUnchecked, r.messages[1].CRC)
	assert.EqualValues(t, 300, decode(t, pcap(talk.without(10, 10), 0)).messages[2].Length)
}

func TestOneDirection(t *testing.T) {
	packets := slices.DeleteFunc(everything(wt.C).packets, func(p []byte) bool { return p[21] != 7 })
	assert.Equal(t, "!missing_handshake read_response read_response atomic_response1 atomic_response2 send1 !gap", decode(t, pcap(packets, 0)).outline())
}

// Wherever packets are lost from a stream that TCP has cut freely, every message
// that is whole in the capture is found, and no other is made up.
func TestDecodingResumesAfterLoss(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		flags := rapid.SampledFrom([]byte{0, wt.C, wt.M, wt.C | wt.M}).Draw(t, "flags")
		talk := connect(flags)
		talk.mss = rapid.IntRange(200, 9000).Draw(t, "mss")
		var stream []byte
		starts := []int{0}
		for i, n := range rapid.SliceOfN(rapid.IntRange(0, 20000), 1, 20).Draw(t, "sizes") {
			stream = append(stream, talk.streams[client].Frame(wt.Send(uint32(i+1), noise(byte(i), n)))...)
			starts = append(starts, len(stream))
		}
		last := len(talk.raw(client, stream).packets)
		from := rapid.IntRange(5, last).Draw(t, "from")
		to := rapid.IntRange(from, last).Draw(t, "to")

		var want, got []int
		for i := range len(starts) - 1 {
			if starts[i+1] <= (from-5)*talk.mss || starts[i] >= (to-4)*talk.mss {
				want = append(want, i+1)
			}
		}
		r := decode(t, pcap(talk.close().without(from, to), 0))
		for _, m := range r.messages {
			require.Equal(t, TypeSend, m.Type)
			if m.CRC != CRCUnchecked && !slices.Contains(m.Notes, NotePartial) && (flags&wt.C != 0 || slices.Contains(want, int(m.Header.MSN))) {
				got = append(got, int(m.Header.MSN))
			}
		}
		require.Equal(t, want, got)
		require.Equal(t, map[Kind]int64{KindGap: 1}, r.summaries[0].Problems)
		require.Zero(t, r.Violations)
	})
}

func TestNoiseIsNotIWARP(t *testing.T) {
	var packets [][]byte
	for port := range uint16(8) {
		packets = append(packets, dial(port+1000).raw(client, noise(byte(port), 1<<18)).packets[2:]...)
	}
	assert.Empty(t, decode(t, pcap(packets, 0)).events)
}

func TestLimitsAreReported(t *testing.T) {
	var packets [][]byte
	for port := range uint16(3) {
		talk := dial(1000 + port).setup(0)
		packets = append(packets, talk.send(client, wt.Send(1, make([]byte, 2000))).packets[:5]...)
	}
	for want, c := range map[string]struct{ conns, held int }{"too many connections": {2, 1 << 20}, "too many FPDUs": {3, 4000}} {
		var r result
		d := &decoder{each: r.add, maxHeld: c.held}
		_, err := d.run(bytes.NewReader(pcap(packets, 0)), tcpflow.Limits{Conns: c.conns, Queued: 1 << 20})
		require.NoError(t, err)
		assert.Equal(t, KindLimit, r.problems[0].Kind)
		assert.Contains(t, r.problems[0].Text, want)
		assert.Zero(t, d.held)
	}
}

// A feed is a capture that is made as it is read.
type feed struct {
	bytes.Buffer
	more func() [][]byte
}

func (f *feed) Read(b []byte) (int, error) {
	if f.Len() == 0 {
		f.Write(appendRecords(nil, f.more(), 0))
	}
	return f.Buffer.Read(b)
}

func TestMemoryDoesNotGrow(t *testing.T) {
	const rounds, batch = 40, 250
	var heap []uint64
	long, msn := connect(0), uint32(0)
	in := &feed{more: func() (packets [][]byte) {
		var stats runtime.MemStats
		if round := msn / batch; round == rounds/4 || round == rounds {
			runtime.GC()
			runtime.ReadMemStats(&stats)
			if heap = append(heap, stats.HeapAlloc); round == rounds {
				return nil
			}
		}
		for range batch {
			msn++
			long.send(client, wt.Send(msn, make([]byte, 200)), wt.ReadRequest(msn, here, 0, there)).send(server, wt.ReadResponse(here, nil))
			packets = append(packets, dial(2000+uint16(msn)).setup(0).close().packets...)
		}
		packets, long.packets = append(long.packets, packets...), nil
		return packets
	}}
	d := &decoder{each: func(Event) error { return nil }, maxHeld: maxHeld}
	totals, err := d.run(io.MultiReader(bytes.NewReader(pcap(nil, 0)), in), tcpflow.Limits{Conns: 2 * batch, Queued: maxQueued})
	require.NoError(t, err)
	require.EqualValues(t, 2+5*rounds*batch, totals.Messages)
	assert.Less(t, heap[1], heap[0]+128<<10)
}
