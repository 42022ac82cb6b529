package dissect

import (
	"cmp"
	"container/list"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// A roceTable follows the RoCE v2 traffic of a capture.
type roceTable struct {
	*decoder
	limit int // of paths, and of flows
	paths map[[2]netip.Addr]*path
	// Least recently used first.
	pathUse, flowUse list.List
	toldLimit        bool
}

// A path is the traffic between two addresses.
type path struct {
	table   *roceTable
	use     *list.Element
	summary RoCESummary
	flows   map[flowKey]*flow

	toldSnap bool
}

func (t *roceTable) add(u *tcpflow.Datagram) {
	src, dst := u.Src.Addr(), u.Dst.Addr()
	p := t.paths[pathKey(src, dst)]
	var k rocePacket
	err := k.parse(u)
	if p == nil {
		if err != nil && k.crc != CRCGood {
			t.skip(fmt.Sprintf("a packet to UDP port %d is not RoCE v2, or is cut short by the snap length", ib.RoCEv2Port))
			return
		}
		p = t.open(src, dst)
	}
	t.pathUse.MoveToBack(p.use)
	k.at, k.forward = t.origin(t.now), src == p.summary.Ends[0]
	k.at.Conn, k.at.Src, k.at.Dst = p.summary.Conn, u.Src, u.Dst
	p.add(&k, err)
}

func pathKey(a, b netip.Addr) [2]netip.Addr {
	if b.Less(a) {
		a, b = b, a
	}
	return [2]netip.Addr{a, b}
}

func (t *roceTable) open(src, dst netip.Addr) *path {
	if len(t.paths) == t.limit {
		t.full()
		t.pathUse.Front().Value.(*path).end()
	}
	t.totals.Paths++
	p := &path{table: t, flows: map[flowKey]*flow{}, summary: RoCESummary{
		Conn: t.lastNumber(), Ends: [2]netip.Addr{src, dst},
		Messages: map[Type]int64{}, Packets: map[CRC]int64{}, Notes: map[Note]int64{}, Problems: map[Kind]int64{},
	}}
	p.use, t.paths[pathKey(src, dst)] = t.pathUse.PushBack(p), p
	return p
}

func (t *roceTable) full() {
	if !t.toldLimit {
		t.toldLimit = true
		t.problem(t.origin(t.now), KindLimit, "too many RoCE paths or QPs are in use, so from here on the longest idle are forgotten")
	}
}

func (t *roceTable) flush() {
	for _, p := range slices.SortedFunc(maps.Values(t.paths), func(a, b *path) int { return a.summary.Conn - b.summary.Conn }) {
		p.end()
	}
}

func (p *path) end() {
	for _, f := range slices.SortedFunc(maps.Values(p.flows), func(a, b *flow) int { return cmp.Compare(a.seen, b.seen) }) {
		f.forget()
	}
	p.table.pathUse.Remove(p.use)
	delete(p.table.paths, pathKey(p.summary.Ends[0], p.summary.Ends[1]))
	p.table.emit(new(p.summary)) // a copy, so that keeping it does not keep the path
}

func (p *path) add(k *rocePacket, err error) {
	p.summary.Packets[k.crc]++
	if k.snapped > 0 && !p.toldSnap {
		p.toldSnap = true
		p.report(k.at, KindSnapLength,
			"the snap length cuts %s off this packet, and maybe off later ones; capture again with -s 0", count(k.snapped, "byte"))
	}
	if k.crc == CRCBad {
		p.report(k.at, KindBadCRC, "the packet to QP %v with PSN %v has a bad ICRC", k.DestQP, k.PSN)
	}
	key := flowKey{k.forward, k.at.Src.Port(), k.DestQP}
	switch {
	case err != nil:
		if k.snapped == 0 {
			p.report(k.at, KindMalformed, "%v", err)
		}
	case k.Opcode.Traits() == 0:
		if k.Opcode.Service() == ib.RC || k.Opcode.Service() == ib.UC {
			p.flows[key].forget() // it may have taken PSNs
		}
		fallthrough
	case k.Opcode.Service() == ib.UD:
		m := k.begin()
		p.extend(m, k)
		p.deliver(m)
	default:
		p.flow(key).add(k)
	}
}

func (p *path) flow(key flowKey) *flow {
	t, f := p.table, p.flows[key]
	if f == nil {
		if t.flowUse.Len() == t.limit {
			t.full()
			t.flowUse.Front().Value.(*flow).forget()
		}
		f = &flow{path: p, key: key}
		f.use, p.flows[key] = t.flowUse.PushBack(f), f
	}
	t.flowUse.MoveToBack(f.use)
	f.seen = t.now.Packet
	return f
}

func (p *path) report(at Origin, kind Kind, format string, args ...any) {
	p.summary.Problems[kind]++
	p.table.problem(at, kind, format, args...)
}

func (p *path) note(m *RoCEMessage, n Note, applies bool) {
	if applies && !slices.Contains(m.Notes, n) {
		m.Notes = append(m.Notes, n)
		p.summary.Notes[n]++
	}
}

// violation marks m as breaking a rule. Only the first few are kept.
func (p *path) violation(m *RoCEMessage, format string, args ...any) {
	if len(m.Violations) < 4 {
		m.Violations = append(m.Violations, fmt.Sprintf(format, args...))
		p.summary.Violations++
		p.table.totals.Violations++
	}
}

// extend adds a packet to its message.
func (p *path) extend(m *RoCEMessage, k *rocePacket) {
	p.count(m, k)
	k.fill(m)
}

// count is for any packet of a message, even one that it already has.
func (p *path) count(m *RoCEMessage, k *rocePacket) {
	m.Origin, m.CRC = k.at, max(m.CRC, k.crc)
	m.Packets++
	p.note(m, NoteCongestion, k.congested)
	p.note(m, NoteNoICRC, k.crc == CRCUnchecked && k.snapped == 0)
}

func (p *path) deliver(m *RoCEMessage) {
	s := &p.summary
	m.opens = len(s.Messages) == 0
	p.table.totals.Messages++
	s.Messages[m.Type]++
	if m.carriesData() {
		s.Bytes += m.Length
	}
	if text := m.failure(); text != "" && len(s.Failures) < MaxFailures {
		s.Failures = append(s.Failures, RoCEFailure{m.Packet, text})
	}
	p.table.emit(m)
}
