package dissect

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/pcapfile"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// The bounds on memory. Reaching one is reported, as a gap or as a limit.
const (
	maxConns  = 1 << 15  // open at once; and as many RoCE paths, and QPs
	maxQueued = 64 << 20 // bytes that wait for a late packet
	maxHeld   = 64 << 20 // bytes that wait for the rest of their FPDU
)

// ErrFormat is wrapped by the error for input that is not a capture.
var ErrFormat = pcapfile.ErrFormat

// Decode reads a pcap or pcapng capture, gzipped or not, and calls each with its
// events as they are found. The events are the caller's to keep. Memory does not
// grow with the capture.
//
// It takes Ethernet with or without VLAN tags, raw IP, BSD loopback and both
// Linux cooked formats, over IPv4 and IPv6.
//
// What is wrong within the capture, even a file that is cut short or damaged, is
// a [Problem] and not an error. The error is [ErrFormat], that of r, or the first
// that each returns, which stops the decoding.
func Decode(r io.Reader, each func(Event) error) (Totals, error) {
	d := &decoder{each: each, maxHeld: maxHeld}
	return d.run(r, tcpflow.Limits{Conns: maxConns, Queued: maxQueued})
}

// A decoder is what the connections of a capture share.
type decoder struct {
	each   func(Event) error
	err    error
	totals Totals
	start  time.Time
	now    tcpflow.Stamp
	roce   roceTable

	held, maxHeld int
	spare         []byte // lent to a stream that holds nothing
	unmarked      []byte // a copy of an FPDU, to take the markers out of

	skipped     map[string]bool // the reasons that have been reported
	firstSnap   tcpflow.Stamp
	snapLength  int
	snapsUnseen bool // some packets had too little left to tell if they were iWARP
}

func (d *decoder) run(r io.Reader, limits tcpflow.Limits) (Totals, error) {
	table := tcpflow.NewTable(limits, func(ends [2]netip.AddrPort, syn bool) tcpflow.Handler {
		d.totals.TCPConns++
		return newConn(d, ends, syn)
	})
	d.roce = roceTable{decoder: d, limit: limits.Conns, paths: map[[2]netip.Addr]*path{}}
	var parser tcpflow.Parser
	file, err := pcapfile.NewReader(r)
	for err == nil && d.err == nil {
		var p pcapfile.Packet
		if p, err = file.Next(); err == nil {
			d.packet(table, &parser, p)
		}
	}
	table.Flush()
	d.roce.flush()
	if d.snapLength > 0 && (d.totals.Conns+d.totals.Paths == 0 || d.snapsUnseen) {
		d.problem(d.origin(d.firstSnap), KindSnapLength,
			"a snap length of %d bytes may hide iWARP traffic; capture again with -s 0", d.snapLength)
	}
	switch {
	case errors.Is(err, pcapfile.ErrTruncated):
		d.problem(d.origin(d.now), KindTruncatedFile, "the file is truncated after %s", count(d.now.Packet, "whole packet"))
	case errors.Is(err, pcapfile.ErrDamaged):
		d.problem(d.origin(d.now), KindDamagedFile, "%v; nothing after packet %d can be read", err, d.now.Packet)
	case err != nil && err != io.EOF: //nolint:errorlint // io.EOF is never wrapped
		return d.totals, err
	}
	return d.totals, d.err
}

func (d *decoder) packet(table *tcpflow.Table, parser *tcpflow.Parser, p pcapfile.Packet) {
	if d.totals.Packets++; d.totals.Packets == 1 {
		d.start = p.Time
	}
	d.now = tcpflow.Stamp{Packet: d.totals.Packets, Time: p.Time}
	s, err := parser.Parse(p)
	snapped := errors.Is(err, tcpflow.ErrSnapped)
	if (snapped || len(s.Payload) < s.Length) && d.snapLength == 0 {
		d.firstSnap, d.snapLength = d.now, max(len(p.Data), 1)
	}
	switch {
	case err == nil:
		s.Stamp = d.now
		table.Add(&s)
	case snapped:
		d.snapsUnseen = true
	case errors.Is(err, tcpflow.ErrNotTCP):
		if u, ok := parser.ParseUDP(p); ok && u.Dst.Port() == ib.RoCEv2Port {
			d.roce.add(&u)
		}
	case errors.Is(err, tcpflow.ErrInfiniBand):
		d.skip(fmt.Sprintf("this is a capture of InfiniBand (link type %d), which Wireshark reads, and not of iWARP or RoCE v2", p.LinkType))
	case errors.Is(err, tcpflow.ErrRoCEv1):
		d.skip("a packet is RoCE v1 (EtherType 0x8915), which Wireshark reads, and not RoCE v2")
	case errors.Is(err, tcpflow.ErrLinkType):
		d.skip(fmt.Sprintf("link type %d is not one that can be read", p.LinkType))
	case errors.Is(err, tcpflow.ErrFragment):
		d.skip("a TCP packet is in IP fragments, which are not reassembled")
	case errors.Is(err, tcpflow.ErrMalformed):
		d.skip("a packet has malformed headers")
	}
}

func (d *decoder) skip(reason string) {
	if d.skipped == nil {
		d.skipped = make(map[string]bool)
	}
	if !d.skipped[reason] {
		d.skipped[reason] = true
		d.problem(d.origin(d.now), KindSkippedPackets, "%s; all such packets are skipped", reason)
	}
}

// lastNumber is that of the connection or path that has just been counted.
func (d *decoder) lastNumber() int { return d.totals.Conns + d.totals.Paths }

func (d *decoder) origin(at tcpflow.Stamp) Origin {
	return Origin{Packet: at.Packet, Time: at.Time, Elapsed: at.Time.Sub(d.start)}
}

func (d *decoder) problem(at Origin, kind Kind, format string, args ...any) {
	d.totals.Problems++
	d.emit(&Problem{at, kind, fmt.Sprintf(format, args...)})
}

func (d *decoder) emit(e Event) {
	if d.err == nil {
		d.err = d.each(e)
	}
}
