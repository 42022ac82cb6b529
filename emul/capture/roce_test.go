package capture_test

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
	"github.com/goiwarp/iwarp/rdmap/dissect"
)

func gid(address string) [16]byte { return netip.MustParseAddr(address).As16() }

var route = ib.GRH{Source: gid("192.0.2.1"), Dest: gid("192.0.2.2"), UDP: true}

func fabricFrame(key string, flags byte, s ib.Setup, rest string) []byte {
	return wt.Setup(key, flags, ib.Revision, s.Append(nil, []byte(rest)))
}

func fabricFPDU(e ib.Envelope, p ib.Packet) []byte {
	e.MTU = ib.MTU256
	header := e.Encode()
	return new(wt.Stream{CRC: true}).Frame(p.Append(header[:]))
}

var (
	shareRequest = fabricFrame(wt.RequestKey, 0, ib.Setup{Purpose: ib.ShareStream}, "")
	shareReply   = fabricFrame(wt.ReplyKey, wt.C, ib.Setup{Purpose: ib.ShareStream}, "")
	longSend     = ib.Packet{Opcode: ib.RC.Op(ib.SendOnly), DestQP: 9, PSN: 5, Payload: bytes.Repeat([]byte("x"), 601)}
)

// decodeRoCE decodes a capture that has no TCP.
func decodeRoCE(t *testing.T, file []byte) (messages []*dissect.RoCEMessage, problems []dissect.Kind) {
	totals, err := dissect.Decode(bytes.NewReader(file), func(e dissect.Event) error {
		switch e := e.(type) {
		case *dissect.RoCEMessage:
			messages = append(messages, e)
		case *dissect.Problem:
			problems = append(problems, e.Kind)
		}
		return nil
	})
	require.NoError(t, err)
	require.Zero(t, totals.TCPConns)
	require.Zero(t, totals.Violations)
	return messages, problems
}

func (r *rig) lines(t *testing.T) (lines []string) {
	messages, problems := decodeRoCE(t, r.file.Bytes())
	require.Empty(t, problems)
	for _, m := range messages {
		lines = append(lines, strings.Replace(m.String(), ", ICRC good", "", 1))
	}
	return lines
}

func TestFabricStreamIsCutAndWrittenOnce(t *testing.T) {
	for _, size := range []int{1, 7, 1 << 20} {
		for _, second := range [][]byte{nil, shareRequest} {
			r := newRig(t)
			client, server := r.client(), r.server()
			send := func(b []byte) {
				client.Sent(b)
				for piece := range slices.Chunk(b, size) {
					server.Received(piece)
				}
			}
			send(shareRequest)
			server.Sent(shareReply)
			client.Received(shareReply)
			send(slices.Concat(second, fabricFPDU(ib.Envelope{GRH: route}, longSend)))
			client.Closed(false, false)
			server.Closed(false, true)
			require.Equal(t, []string{`RC Send from 192.0.2.1 to 192.0.2.2: 601 bytes, PSN 0x000005, 3 packets, data "xxxxxxxxxxxxxxxx"...`}, r.lines(t))
		}
	}
}

func TestFabricAddresses(t *testing.T) {
	for want, g := range map[string]ib.GRH{
		"192.0.2.1 192.0.2.2": {Source: route.Source, Dest: route.Dest}, // as on InfiniBand
		"fe80::1 fe80::2":     {Source: gid("fe80::1"), Dest: gid("fe80::2")},
		"127.0.0.1 127.0.0.2": {},
	} {
		r := newRig(t)
		tap := r.client()
		tap.Sent(slices.Concat(shareRequest, fabricFPDU(ib.Envelope{GRH: g}, longSend)))
		messages, problems := decodeRoCE(t, r.file.Bytes())
		assert.Empty(t, problems)
		assert.Equal(t, want, fmt.Sprint(messages[0].Src.Addr(), messages[0].Dst.Addr()))
	}
}

func TestReasonsAreCommentsAndRefusalsAreSilent(t *testing.T) {
	r := newRig(t)
	tap := r.client()
	tap.Sent(shareRequest)
	tap.Received(shareReply)
	nak := func(refusal ib.Refusal, reason string) {
		tap.Received(fabricFPDU(ib.Envelope{GRH: route, Refusal: refusal},
			ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), DestQP: 8, Syndrome: ib.NakAccess, Payload: []byte(reason)}))
	}
	nak(ib.RefusedForGood, "no such QP")
	nak(ib.RefusedForNow, "it is in INIT")
	assert.Empty(t, r.lines(t))
	nak(0, "a wrong key\x1b")
	assert.Equal(t, []string{"RC NAK from 192.0.2.1 to 192.0.2.2: remote access error, PSN 0x000000, MSN 0"}, r.lines(t))

	require.NoError(t, r.Close())
	fields := tshark(t, r.file.Bytes(), "-T", "fields", "-e", "frame.len", "-e", "frame.comment")
	assert.Regexp(t, `^48\t.*QP 0x000008 got no answer.*"it is in INIT".*"a wrong key\\+x1b".*synthetic`, fields)
}

func TestFabricDamageIsABadICRC(t *testing.T) {
	r := newRig(t)
	tap := r.server()
	tap.Received(shareRequest)
	tap.Sent(shareReply)
	good := fabricFPDU(ib.Envelope{GRH: route}, ib.Packet{Opcode: ib.RC.Op(ib.SendOnly), Payload: []byte("hello")})
	tap.Received(slices.Concat(wt.With(good, len(good)-9, 'j'), hello, good[:20]))
	require.NoError(t, r.Close())
	messages, problems := decodeRoCE(t, r.file.Bytes())
	assert.Equal(t, []dissect.Kind{dissect.KindBadCRC}, problems)
	assert.Len(t, messages, 1)
}

func TestConnectionManagerMessages(t *testing.T) {
	for _, c := range []struct {
		service ib.Service
		answer  ib.Purpose
		flags   byte
		want    string
	}{
		{ib.RC, ib.Connect, 0, "REQ:7:hi REP:8:ho RTU:0: DREQ:7: DREP:0:"},
		{ib.RC, ib.Connect, wt.R, "REQ:7:hi REJ28:0:ho"},
		{ib.RC, ib.Mismatch, wt.R, "REQ:7:hi REJ8:0:"},
		{ib.UD, ib.Connect, 0, "SIDR_REQ:0:hi SIDR_REP:8:ho"},
		{ib.UD, ib.Connect, wt.R, "SIDR_REQ:0:hi SIDR_REP2:8:ho"},
	} {
		r := newRig(t)
		tap := r.client()
		tap.Sent(fabricFrame(wt.RequestKey, wt.C, ib.Setup{Purpose: ib.Connect, Service: c.service, QPN: 7, MTU: ib.MTU256}, "hi"))
		tap.Received(fabricFrame(wt.ReplyKey, c.flags, ib.Setup{Purpose: c.answer, Service: c.service, QPN: 8}, "ho"))
		tap.Received(fabricFPDU(ib.Envelope{Refusal: ib.Disconnected}, ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge)}))
		tap.Closed(true, false)
		tap.Closed(false, false)
		messages, problems := decodeRoCE(t, r.file.Bytes())
		assert.Empty(t, problems)
		var words []string
		for _, m := range messages {
			kind := strings.TrimSuffix(fmt.Sprint(m.CM.Kind, m.CM.Reason), "0")
			words = append(words, fmt.Sprintf("%s:%d:%s", kind, m.CM.QP, bytes.TrimRight(m.Data, "\x00")))
		}
		assert.Equal(t, c.want, strings.Join(words, " "))
		assert.Equal(t, "127.0.0.1:1000 127.0.0.2:7", fmt.Sprint(messages[0].CM.From, messages[0].CM.To))
		agreesWithTshark(t, r.file.Bytes())
	}
}

func TestTsharkReadsEveryOpcode(t *testing.T) {
	r := newRig(t)
	tap := r.client()
	tap.Sent(shareRequest)
	for _, g := range []ib.GRH{route, {Source: gid("2001:db8::1"), Dest: gid("2001:db8::2")}} {
		for i := range 256 {
			op := ib.Opcode(i)
			if traits := op.Traits(); traits.Has(ib.First) && traits.Has(ib.Last) {
				p := ib.Packet{Opcode: op, DestQP: ib.QPN(2 + i), SourceQP: 2, Length: 601, Payload: longSend.Payload}
				tap.Sent(fabricFPDU(ib.Envelope{GRH: g}, p))
			}
		}
	}
	for n := range 20 {
		small := ib.Packet{Opcode: ib.RC.Op(ib.SendOnly), DestQP: 999, PSN: ib.PSN(n), Payload: make([]byte, n)}
		tap.Sent(fabricFPDU(ib.Envelope{GRH: route}, small))
	}
	assert.Len(t, r.lines(t), 2*17+20)
	agreesWithTshark(t, r.file.Bytes())
}
