package wiretest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/require"
)

// A Capture is one connection between two ends of Linux siw.
type Capture struct {
	Name string
	// Counts are the messages in both directions by opcode, and FPDUs the
	// segments that they took, as tshark 4.0 gives them.
	Counts [OpTerminate + 1]int
	FPDUs  int
	CRC    bool
	// Setup holds the Request and the Reply, and Rest what the initiator and the
	// responder sent after them.
	Setup, Rest [2][]byte
}

// Captures reads the siw captures, for a test of a package that lies one level
// below the module's root.
func Captures(tb testing.TB) []Capture {
	type counts = [OpTerminate + 1]int
	all := []Capture{
		{Name: "rping", Counts: counts{3, 3, 3, 12}, FPDUs: 21},
		{Name: "rping-crc", Counts: counts{3, 3, 3, 12}, FPDUs: 21, CRC: true},
		{Name: "rping-crc-p2p", Counts: counts{4, 3, 3, 12}, FPDUs: 22, CRC: true},
		{Name: "rping-crc-5000", Counts: counts{3, 3, 3, 12}, FPDUs: 39, CRC: true},
		{Name: "rping-ipv6", Counts: counts{3, 3, 3, 12}, FPDUs: 21},
		{Name: "ucmatose", Counts: counts{OpSend: 20}, FPDUs: 20},
		{Name: "rdma-client-server", Counts: counts{OpSend: 2}, FPDUs: 2},
		{Name: "pingpong", Counts: counts{OpSend: 51}, FPDUs: 51},
		{Name: "pingpong-mpa1", Counts: counts{OpSend: 52}, FPDUs: 52},
		{Name: "reject"},
		{Name: "terminate", Counts: counts{OpSend: 1, OpTerminate: 1}, FPDUs: 2, CRC: true},
	}
	for i := range all {
		c := &all[i]
		for side, stream := range streams(tb, filepath.Join("..", "testdata", "captures", "siw", c.Name+".pcap")) {
			frame, err := ReadSetup(bytes.NewReader(stream))
			require.NoError(tb, err)
			c.Setup[side], c.Rest[side] = frame, stream[len(frame):]
		}
	}
	return all
}

// streams joins the payloads of a capture that starts at its SYN and lost nothing.
func streams(tb testing.TB, path string) (sent [2][]byte) {
	file, err := os.ReadFile(path)
	require.NoError(tb, err)
	r, err := pcapgo.NewReader(bytes.NewReader(file))
	require.NoError(tb, err)
	var initiator layers.TCPPort
	for {
		data, _, err := r.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return sent
		}
		require.NoError(tb, err)
		tcp := gopacket.NewPacket(data, r.LinkType(), gopacket.Lazy).Layer(layers.LayerTypeTCP).(*layers.TCP)
		if tcp.SYN && !tcp.ACK {
			initiator = tcp.SrcPort
		}
		side := 1
		if tcp.SrcPort == initiator {
			side = 0
		}
		sent[side] = append(sent[side], tcp.Payload...)
	}
}

// ULPDUs returns the segments that one side sent: 0 for the initiator.
func (c *Capture) ULPDUs(tb testing.TB, side int) (ulpdus [][]byte) {
	stream := Stream{CRC: c.CRC}
	for r := bytes.NewReader(c.Rest[side]); r.Len() > 0; {
		ulpdu, err := stream.Read(r)
		require.NoError(tb, err)
		ulpdus = append(ulpdus, ulpdu)
	}
	return ulpdus
}
