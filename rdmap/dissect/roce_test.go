package dissect

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/ib"
	wt "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// bthAt is where the BTH is in a packet of IPv4.
const bthAt = 28

func (m *RoCEMessage) outline() string {
	word := fmt.Sprintf("%s%d", m.Type, m.PSN)
	if m.Length > 0 {
		word += fmt.Sprint(":", m.Length)
	}
	for _, n := range m.Notes {
		word += "+" + string(n)
	}
	for _, v := range m.Violations {
		word += "(" + v + ")"
	}
	return word
}

func host(n byte) [16]byte { return netip.AddrFrom4([4]byte{10, 0, 0, n}).As16() }

func between(from, to byte, p ib.Packet) []byte {
	return ib.GRH{Source: host(from), Dest: host(to), HopLimit: 64}.AppendRoCEv2(nil, 0xC000, &p, false)
}

// rc is a packet from host 1 to QP 9 of host 2. Any Write or Read is of 600 bytes.
func rc(op ib.Operation, psn ib.PSN, size int) []byte {
	return between(1, 2, ib.Packet{Opcode: ib.RC.Op(op), DestQP: 9, PSN: psn, Length: 600, Payload: make([]byte, size)})
}

// The counts are those of tshark 4.0.17.
func TestRecordedRoCE(t *testing.T) {
	for name, want := range map[string]string{
		"rc":              "24 packets: 5 ack, 2 atomic_request, 2 atomic_response, 2 read_request, 2 read_response, 3 send, 2 write",
		"naks":            "15 packets: 1 ack, 3 nak, 3 rnr_nak, 7 send, 1 write",
		"unreliable":      "6 packets: 3 send, 1 write",
		"unreliable-ipv6": "6 packets: 3 send, 1 write",
		"rping":           "19 packets: 5 ack, 7 cm, 1 read_request, 1 read_response, 4 send, 1 write",
		"udaddy":          "4 packets: 2 cm, 2 send",
	} {
		r := decode(t, fixture(t, "rxe/"+name+".pcap"))
		require.Len(t, r.paths, 1, name)
		assert.Equal(t, want, fmt.Sprintf("%d packets: %v", r.paths[0].Packets[CRCGood], tally(r.paths[0].Messages)), name)
		assert.Empty(t, r.problems, name)
		assert.Zero(t, r.Violations, name)
	}
}

func TestRoCELines(t *testing.T) {
	for name, lines := range map[string]map[int]string{
		"rc": {
			2:  `RC Send: 601 bytes, immediate 0x01020304, solicited, PSN 0xffffff, 3 packets, ICRC good, data "abcdefghijklmnop"...`,
			10: "RC Read Request: 602 bytes from 0x10000 (rkey 0x2f8), PSN 0x000006, ICRC good",
			13: `RC Read Response: 3 bytes, PSN 0x000009, MSN 6, ICRC good, data "abc"`,
			14: "RC Atomic Request: FetchAdd at 0x10fa0 (rkey 0x2f8), add 0x5, PSN 0x00000a, ICRC good",
			16: "RC Atomic Request: CmpSwap at 0x10fa0 (rkey 0x2f8), compare 0x5, swap 0x9, PSN 0x00000b, ICRC good",
			17: "RC Atomic Response: was 0x5, PSN 0x00000b, MSN 8, ICRC good",
		},
		"naks": {1: "RC RNR NAK: no receive is posted, wait 81.92 ms, PSN 0xfffffe, MSN 0, ICRC good"},
		"unreliable-ipv6": {
			0: `UC Send from 2001:db8::1 to 2001:db8::2: 300 bytes, PSN 0xfffffe, 2 packets, ICRC good, data "abcdefghijklmnop"...`,
			2: `UD Send: 5 bytes from QP 0x00001a, Q_Key 0x11223344, PSN 0xfffffe, ICRC good, data "abcde"`,
		},
		"rping": {
			1:  "CM REP: QP 0x00001b, expects PSN 0xdcbf9d, IRD 1, ORD 1, RNR retry count 7, ID 0xe962d505, peer's ID 0xea62d505, ICRC good",
			15: "CM DREQ: for QP 0x00001b, ID 0xea62d505, peer's ID 0xe962d505, ICRC good",
			18: "CM REJ: nothing listens (reason 8), peer's ID 0xe862d505, ICRC good",
		},
		"udaddy": {1: "CM SIDR_REP: QP 0x00001c, Q_Key 0x1234567, ID 0xed62d505, ICRC good"},
	} {
		r := decode(t, fixture(t, "rxe/"+name+".pcap"))
		for i, want := range lines {
			assert.Equal(t, want, r.roce[i].String())
		}
	}
}

func TestRoCESequences(t *testing.T) {
	first, middle, last := rc(ib.SendFirst, 1, 256), rc(ib.SendMiddle, 2, 256), rc(ib.SendLast, 3, 1)
	only := func(psn ib.PSN) []byte { return rc(ib.SendOnly, psn, 0) }
	read := rc(ib.ReadRequest, 1, 0)
	response := [][]byte{rc(ib.ReadResponseFirst, 1, 256), rc(ib.ReadResponseMiddle, 2, 256), rc(ib.ReadResponseLast, 3, 88)}
	otherPort := wt.With(wt.With(only(1), 21, 1), bthAt+ib.BTHLen, 0, 0, 0, 0)
	unaligned := between(1, 2, ib.Packet{Opcode: ib.RC.Op(ib.FetchAdd), Addr: 4})
	for want, packets := range map[string][][]byte{
		"send1:513 send1:513+retransmitted send4":      {first, middle, last, first, middle, last, only(4)},
		"send1:512+unfinished send1:513+retransmitted": {first, middle, first, middle, last},
		"send1:513+retransmitted":                      {first, middle, middle, last},
		"send1:513 send3:1+partial+retransmitted":      {first, middle, last, last},
		"send2:257+partial":                            {middle, last},
		"send1:256+unfinished":                         {first},
		"!gap send1:256+unfinished send3:1+partial":    {first, last},
		"send1 !gap send3 send2+retransmitted send4":   {only(1), only(3), only(2), only(4)},
		"send16777215 send0":                           {only(ib.MaxPSN), only(0)},
		"send1 send9000000+new_psn send9000001":        {only(1), only(9000000), only(9000001)},
		"send5 send1+no_icrc send6":                    {only(5), otherPort, only(6)},
		"send1 other2 send7":                           {only(1), rc(0x1C, 2, 0), only(7)},
		"ack70 send1:513":                              {first, rc(ib.Acknowledge, 70, 0), middle, last},

		// A Read of 600 bytes takes from one to three PSNs.
		"read_request1 send2":      {read, only(2)},
		"read_request1 send4":      {read, only(4)},
		"read_request1 !gap send5": {read, only(5)},

		"read_response1:600 read_response1:600+retransmitted":          slices.Concat(response, response),
		"read_response1:600 read_response9:1":                          append(response[:3:3], rc(ib.ReadResponseOnly, 9, 1)),
		"!gap read_response1:256+unfinished read_response3:88+partial": {response[0], response[2]},

		"send1:256+unfinished send2(RC Send Only comes inside another message)": {first, only(2)},
		"send2 send3:1+partial(RC Send Last has no first packet before it)":     {only(2), last},
		"send2:101(RC Send First has 100 bytes, which is no MTU)":               {rc(ib.SendFirst, 2, 100), last},
		"send1:4097(RC Send Only has 4097 bytes, more than any MTU)":            {rc(ib.SendOnly, 1, 4097)},
		"write1:5(its first packet gives its length as 600)":                    {rc(ib.WriteOnly, 1, 5)},
		"ack1:4(RC Acknowledge has a payload of 4 bytes)":                       {rc(ib.Acknowledge, 1, 4)},
		"atomic_request0(an atomic's address is no multiple of 8)":              {unaligned},
	} {
		assert.Equal(t, want, decode(t, pcap(packets, 0)).outline())
	}
}

func TestRoCEDamage(t *testing.T) {
	send := rc(ib.SendOnly, 1, 5)
	icrcAt := len(send) - ib.ICRCLen
	for want, packets := range map[string][][]byte{
		"!bad_crc send1:5":            {wt.With(send, icrcAt-5, 'x')},
		"!bad_crc send1:5+unfinished": {wt.With(send, bthAt, byte(ib.SendFirst))},
		"send1:5+no_icrc":             {wt.With(send, icrcAt, 0, 0, 0, 0)},
		"send1:5+congestion":          {wt.With(send, 1, 3)},
		"send1:5":                     {append(slices.Clone(send), "a trailer"...)},
		"send1:5 !bad_crc !malformed": {send, wt.With(send, bthAt, byte(ib.CmpSwap))},
		"send1:5 !malformed":          {send, wt.With(send, 3, bthAt+10)},
		"!skipped_packets":            {wt.With(send, bthAt+1, 0x0F)},
		"":                            {wt.With(send, 23, 0xB8)}, // another port
	} {
		assert.Equal(t, want, decode(t, pcap(packets, 0)).outline())
	}
}

func TestRoCESnapLength(t *testing.T) {
	packets := [][]byte{rc(ib.WriteFirst, 1, 512), rc(ib.WriteLast, 2, 88), rc(ib.SendOnly, 3, 21)}
	for snap := bthAt + 28; snap < len(packets[0]); snap++ {
		r := decode(t, pcap(packets, snap))
		require.Equal(t, "!snap_length write1:600 send3:21", r.outline(), snap)
		require.Equal(t, CRCUnchecked, r.roce[0].CRC)
		require.Len(t, r.roce[0].Data, min(snap-bthAt-28, MaxData))
		require.Len(t, r.roce[1].Data, min(snap-bthAt-12, 21))
	}
	assert.Equal(t, "!skipped_packets", decode(t, pcap(packets, bthAt+5)).outline())
}

func TestRoCEOpcodesThatAreOnlyNamed(t *testing.T) {
	packets := [][]byte{rc(ib.SendOnly, 1, 0)}
	for _, op := range []ib.Opcode{0x81, 0xA4, 0x1D, 0xE0} {
		packets = append(packets, between(2, 1, ib.Packet{Opcode: op, Payload: make([]byte, 16)}))
	}
	r := decode(t, pcap(packets, 0))
	var lines []string
	for _, m := range r.roce[1:] {
		lines = append(lines, strings.TrimSuffix(m.String(), ": 16 bytes, PSN 0x000000, ICRC good"))
	}
	assert.Equal(t, []string{"Congestion Notification: ICRC good", "XRC Send Only", "RC opcode 0x1d", "Unknown opcode 0xe0"}, lines)
	assert.Empty(t, r.problems)
}

func onLink(linkType int, header string, ip []byte) []byte {
	file := wt.Hex(fmt.Sprintf("a1b2c3d4 0002 0004 00000000 00000000 00040000 %08x", linkType))
	frame := append(wt.Hex(header), ip...)
	return appendRecords(file, [][]byte{frame, frame}, 0)
}

func TestRoCELinks(t *testing.T) {
	const macs = "020000000001 020000000002"
	send := rc(ib.SendOnly, 1, 0)
	for _, file := range [][]byte{
		onLink(1, macs+"8100 6005 0800", send),
		onLink(113, "0000 0304 0006 0000000000000000 0800", send),
		onLink(276, "0800 0000 00000001 0304 00 06 0000000000000000", send),
	} {
		assert.Equal(t, "send1 send1+retransmitted", decode(t, file).outline())
	}
	for want, file := range map[string][]byte{
		"RoCE v1":                    onLink(1, macs+"8100 6005 8915", send),
		"InfiniBand (link type 247)": onLink(247, "", send),
		"InfiniBand (link type 197)": onLink(197, "0000000000000000 15 04 0040 0000 0030", send),
		"link type 197 is not":       onLink(197, "0000000000000000 02 04 0040 0000 0030", send),
		"the emulator's roce or ib fabric": pcap(dial(1000).raw(client, wt.Setup(wt.RequestKey, 0, ib.Revision)).
			raw(server, wt.Setup(wt.ReplyKey, 0, ib.Revision)).send(client, wt.Send(1, nil)).close().packets, 0),
	} {
		r := decode(t, file)
		require.Equal(t, "!skipped_packets", r.outline(), want)
		assert.Contains(t, r.problems[0].Text, want)
	}
}

func TestRoCEMemoryIsBounded(t *testing.T) {
	var packets [][]byte
	for i := range 50 {
		open := ib.Packet{Opcode: ib.RC.Op(ib.SendFirst), DestQP: ib.QPN(i), Payload: make([]byte, 256)}
		packets = append(packets, between(1, 2, open), between(1, byte(3+i), open))
	}
	var r result
	d := new(decoder)
	d.each = func(e Event) error {
		assert.LessOrEqual(t, max(len(d.roce.paths), d.roce.flowUse.Len()), 4)
		return r.add(e)
	}
	_, err := d.run(bytes.NewReader(pcap(packets, 0)), tcpflow.Limits{Conns: 4})
	require.NoError(t, err)
	assert.Len(t, r.roce, 100, "each message is still shown")
	assert.Len(t, r.paths, 51, "the busy path is kept")
	require.Len(t, r.problems, 1)
	assert.Equal(t, KindLimit, r.problems[0].Kind)
}

func TestEveryDamagedByteOfRoCE(t *testing.T) {
	file := fixture(t, "rxe/udaddy.pcap")
	for i, b := range file {
		survive(t, wt.With(file, i, b^0x81))
	}
}

// FuzzRoCE keeps the file and IP intact. Each four bytes of the plan are a packet.
func FuzzRoCE(f *testing.F) {
	f.Add([]byte{6, 0, 1, 64, 7, 0, 2, 64, 7, 0, 2, 64, 9, 0, 3, 1, 17, 1, 3, 0, 12, 2, 9, 0, 0x64, 4, 0, 64}, uint8(0))
	f.Fuzz(func(t *testing.T, plan []byte, snap uint8) {
		var packets [][]byte
		for ; len(plan) >= 4; plan = plan[4:] {
			packets = append(packets, between(plan[1]&1, plan[1]>>5, ib.Packet{
				Opcode: ib.Opcode(plan[0]), DestQP: ib.QPN(plan[1] >> 2 & 7), PSN: ib.PSN(plan[2]), Syndrome: ib.Syndrome(plan[3]),
				Length: uint32(plan[3]) << 4, Payload: make([]byte, 4*int(plan[3])),
			}))
		}
		survive(t, pcap(packets, int(snap)))
	})
}
