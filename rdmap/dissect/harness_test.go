package dissect

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	wt "github.com/goiwarp/iwarp/internal/wiretest"
)

const (
	client = 0
	server = 1

	fin = 0x01
	syn = 0x02
	rst = 0x04
	ack = 0x10

	headersLen = 40 // of IPv4 and TCP
)

var here, there = wt.Place{STag: 0x11, TO: 0x1000}, wt.Place{STag: 0x22, TO: 0x2000}

// A talk builds the packets of one connection, as raw IPv4.
type talk struct {
	port    uint16
	mss     int
	seq     [2]uint32
	streams [2]wt.Stream
	packets [][]byte
}

// dial starts a connection whose sequence numbers soon wrap.
func dial(port uint16) *talk {
	t := &talk{port: port, mss: 1448, seq: [2]uint32{0xFFFFFF00, 0xFFFFF000}}
	return t.packet(client, syn, nil).packet(server, syn|ack, nil)
}

// connect goes on through a setup in which both frames have the same flags and word.
func connect(flags byte, word ...[]byte) *talk { return dial(1000).setup(flags, word...) }

func (t *talk) setup(flags byte, word ...[]byte) *talk {
	revision := byte(1 + len(word))
	t.raw(client, wt.Setup(wt.RequestKey, flags, revision, word...)).raw(server, wt.Setup(wt.ReplyKey, flags, revision, word...))
	stream := wt.Stream{CRC: flags&wt.C != 0, Markers: flags&wt.M != 0}
	t.streams = [2]wt.Stream{stream, stream}
	return t
}

func (t *talk) packet(from int, flags byte, payload []byte) *talk {
	ports := [2]uint16{t.port, 7}
	be := binary.BigEndian
	p := be.AppendUint16([]byte{0x45, 0}, uint16(headersLen+len(payload)))
	p = append(p, 0, 0, 0, 0, 64, 6, 0, 0, 127, 0, 0, 1, 127, 0, 0, 1)
	p = be.AppendUint16(be.AppendUint16(p, ports[from]), ports[1-from])
	p = be.AppendUint32(be.AppendUint32(p, t.seq[from]), t.seq[1-from])
	p = append(p, 0x50, flags, 0xFF, 0xFF, 0, 0, 0, 0)
	t.packets = append(t.packets, append(p, payload...))
	if t.seq[from] += uint32(len(payload)); flags&(syn|fin) != 0 {
		t.seq[from]++
	}
	return t
}

// raw sends each piece in as many packets as the MSS needs.
func (t *talk) raw(from int, pieces ...[]byte) *talk {
	for _, piece := range pieces {
		for payload := range slices.Chunk(piece, t.mss) {
			t.packet(from, ack, payload)
		}
	}
	return t
}

// send starts each FPDU in a new packet.
func (t *talk) send(from int, ulpdus ...[]byte) *talk {
	for _, ulpdu := range ulpdus {
		t.raw(from, t.streams[from].Frame(ulpdu))
	}
	return t
}

func (t *talk) close() *talk { return t.packet(client, fin|ack, nil).packet(server, fin|ack, nil) }

// without returns the packets less those from one number to another, counted from 1.
func (t *talk) without(first, last int) [][]byte {
	return slices.Concat(t.packets[:first-1], t.packets[last:])
}

// pcap writes packets a microsecond apart, cut to snap bytes if that is not 0.
func pcap(packets [][]byte, snap int) []byte {
	return appendRecords(wt.Hex("a1b2c3d4 0002 0004 00000000 00000000 00040000 00000065"), packets, snap)
}

func appendRecords(file []byte, packets [][]byte, snap int) []byte {
	for i, p := range packets {
		kept := len(p)
		if snap > 0 {
			kept = min(kept, snap)
		}
		for _, v := range []int{1, i, kept, len(p)} {
			file = binary.BigEndian.AppendUint32(file, uint32(v))
		}
		file = append(file, p[:kept]...)
	}
	return file
}

func noise(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// A result is all that a capture gave.
type result struct {
	Totals
	events    []Event
	messages  []*Message // of RDMAP
	problems  []*Problem
	summaries []*Summary
	roce      []*RoCEMessage
	paths     []*RoCESummary
}

func (r *result) add(e Event) error {
	r.events = append(r.events, e)
	switch e := e.(type) {
	case *Message:
		if e.Frame == nil {
			r.messages = append(r.messages, e)
		}
	case *Problem:
		r.problems = append(r.problems, e)
	case *Summary:
		r.summaries = append(r.summaries, e)
	case *RoCEMessage:
		r.roce = append(r.roce, e)
	case *RoCESummary:
		r.paths = append(r.paths, e)
	}
	return nil
}

func decode(t require.TestingT, file []byte) *result {
	var r result
	var err error
	r.Totals, err = Decode(bytes.NewReader(file), r.add)
	require.NoError(t, err)
	return &r
}

func (t *talk) decode(tb testing.TB) *result { return decode(tb, pcap(t.packets, 0)) }

// outline lists the problems as "!kind", and the messages as type, MSN, notes
// and violations. It leaves out frames that have none.
func (r *result) outline() string {
	var words []string
	for _, e := range r.events {
		switch e := e.(type) {
		case *Problem:
			words = append(words, "!"+string(e.Kind))
		case *RoCEMessage:
			words = append(words, e.outline())
		case *Message:
			word := string(e.Type)
			if e.Header.MSN != 0 {
				word += fmt.Sprint(e.Header.MSN)
			}
			for _, n := range e.Notes {
				word += "+" + string(n)
			}
			for _, v := range e.Violations {
				word += "(" + v + ")"
			}
			if e.Frame == nil || word != string(e.Type) {
				words = append(words, word)
			}
		}
	}
	return strings.Join(words, " ")
}

// lines returns the text of the RDMAP messages.
func (r *result) lines() (lines []string) {
	for _, m := range r.messages {
		lines = append(lines, m.String())
	}
	return lines
}

// everything is a connection with each kind of message.
func everything(flags byte) *talk {
	const ones = 1<<64 - 1
	immediate := []byte{1, 2, 3, 4, 5, 6, 7, 8}
	refused := wt.Send(1, []byte("hello"))
	return connect(flags|wt.S, wt.Word(wt.PeerToPeer|wt.ReadRTR, 4, 4)).
		send(client, wt.ReadRequest(1, here, 0, there)).
		send(server, wt.ReadResponse(here, nil)).
		send(client, wt.Send(1, []byte("hello"))).
		send(client, wt.Split(wt.Untagged(wt.OpSendSEInvalidate, 0x33, 0, 2, 0, bytes.Repeat([]byte{0x1b}, 2500)), 1000)...).
		send(client, wt.Split(wt.Write(there, bytes.Repeat([]byte("w"), 9000)), 4000)...).
		send(client, wt.Untagged(wt.OpImmediate, 0, 0, 3, 0, immediate)).
		send(client, wt.Split(wt.ReadRequest(2, here, 1, there), 20)...).
		send(client, wt.FetchAdd(3, 7, there, 5, 0), wt.CmpSwap(4, 8, there, 2, 0xFF, 1, ones)).
		send(server, wt.ReadResponse(here, []byte("r")), wt.AtomicResponse(1, 7, 42), wt.AtomicResponse(2, 8, 47), refused).
		send(client, wt.Terminate(wt.Code{1, 2, 2}, refused, wt.EchoUntagged)).
		close()
}
