package tcpflow

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A script feeds a Table, and is the Handler of all its connections.
type script struct {
	table  *Table
	port   uint16
	isn    [2]uint32
	now    Stamp
	log    []string
	data   [2][]byte
	wanted bool
}

func newScript(limits Limits) *script {
	s := &script{port: 1000, isn: [2]uint32{0xFFFFFFFD, 77}, now: Stamp{Time: time.Unix(1, 0)}}
	s.table = NewTable(limits, func([2]netip.AddrPort, bool) Handler { return &handler{s, s.wanted} })
	return s
}

var roomy = Limits{Conns: 8, Queued: 1 << 20}

type handler struct {
	*script
	keep bool
}

func (h *handler) logf(format string, args ...any) {
	h.log = append(h.log, fmt.Sprintf(format, args...))
}
func (h *handler) Data(from Side, b []byte, _ Stamp) {
	h.data[from] = append(h.data[from], b...)
	h.logf("%d:%s", from, b)
}
func (h *handler) Gap(from Side, n int64, snapped bool, _ Stamp) {
	h.logf("%d:%s%d", from, map[bool]string{true: "snap", false: "gap"}[snapped], n)
}
func (h *handler) Close(from Side, reset bool, _ Stamp) {
	h.logf("%d:%s", from, map[bool]string{true: "RST", false: "FIN"}[reset])
}
func (h *handler) End(evicted bool) {
	h.logf("%s", map[bool]string{true: "evicted", false: "end"}[evicted])
}
func (h *handler) Skew()        { h.logf("skew") }
func (h *handler) Wanted() bool { return h.keep }

// send adds a packet. Its flags are letters, and each "_" stands for a snapped byte.
func (s *script) send(from Side, flags string, offset, ack int, payload string) {
	ends := [2]netip.AddrPort{netip.AddrPortFrom(netip.IPv6Loopback(), s.port), netip.AddrPortFrom(netip.IPv6Loopback(), 1)}
	s.now.Packet++
	has := func(flag string) bool { return strings.Contains(flags, flag) }
	s.table.Add(&Segment{
		Stamp: s.now, Src: ends[from], Dst: ends[from.Peer()],
		Seq: s.isn[from] + 1 + uint32(offset), Ack: s.isn[from.Peer()] + 1 + uint32(ack),
		SYN: has("S"), ACK: flags != "S", FIN: has("F"), RST: has("R"),
		Payload: []byte(strings.TrimRight(payload, "_")), Length: len(payload),
	})
}

func (s *script) connect() {
	s.send(0, "S", -1, 0, "")
	s.send(1, "SA", -1, 0, "")
}

func (s *script) said() string {
	defer func() { s.log = nil }()
	return strings.Join(s.log, " ")
}

func TestOrder(t *testing.T) {
	type packet struct {
		from        Side
		flags       string
		offset, ack int
		payload     string
	}
	for name, c := range map[string]struct {
		packets []packet
		want    string
	}{
		"reordered":          {[]packet{{0, "", 2, 0, "cd"}, {0, "", 0, 0, "ab"}}, "0:ab 0:cd end"},
		"overlapping":        {[]packet{{0, "", 0, 0, "ab"}, {0, "", 1, 0, "bcd"}, {0, "", 0, 0, "abcd"}}, "0:ab 0:cd end"},
		"answer first":       {[]packet{{1, "", 0, 1, "a"}, {0, "", 0, 0, "q"}}, "0:q 1:a end"},
		"lost":               {[]packet{{0, "", 3, 0, "d"}, {1, "", 0, 4, "a"}}, "0:gap3 0:d 1:a end"},
		"lost before answer": {[]packet{{1, "", 0, 3, "a"}, {0, "", 3, 1, "d"}}, "0:gap3 1:a 0:d end"},
		"lost tail":          {[]packet{{1, "", 0, 5, "a"}}, "skew 1:a 0:gap5 end"},
		"lost FIN":           {[]packet{{1, "", 0, 1, ""}}, "end"},
		"damaged ack":        {[]packet{{1, "", 0, 1 << 30, "a"}, {0, "F", 0, 1, "q"}}, "skew 1:a 0:q 0:FIN end"},
		"snapped":            {[]packet{{0, "", 0, 0, "ab___"}, {0, "F", 5, 0, "__"}}, "0:ab 0:snap3 0:snap2 0:FIN end"},
		"FIN first":          {[]packet{{0, "F", 1, 0, ""}, {0, "", 0, 0, "a"}}, "0:a 0:FIN end"},
		"late copy":          {[]packet{{0, "F", 0, 0, "a"}, {1, "F", 0, 2, ""}, {0, "F", 0, 0, "a"}}, "0:a 0:FIN 1:FIN end"},
		"reset first":        {[]packet{{0, "", 1, 0, "b"}, {0, "R", 2, 0, "why"}, {0, "", 0, 0, "a"}}, "0:a 0:b 0:RST end"},
		"crossing a reset":   {[]packet{{0, "R", 0, 0, ""}, {1, "", 0, 0, "a"}, {0, "R", 0, 0, ""}}, "0:RST 1:a end"},
		"repeated SYN":       {[]packet{{0, "", 0, 0, "a"}, {0, "S", -1, 0, ""}, {0, "", 1, 0, "b"}}, "0:a 0:b end"},
		"ports reused":       {[]packet{{0, "", 0, 0, "a"}, {0, "S", 99, 0, ""}, {0, "", 100, 0, "b"}}, "0:a end 0:b end"},
	} {
		s := newScript(roomy)
		s.connect()
		for _, p := range c.packets {
			s.send(p.from, p.flags, p.offset, p.ack, p.payload)
		}
		s.table.Flush()
		assert.Equal(t, c.want, s.said(), name)
	}
}

func TestAcknowledgedGapDoesNotWaitForTheEnd(t *testing.T) {
	for _, wait := range []func(*script){
		func(s *script) { s.now.Time = s.now.Time.Add(2 * linger) },
		func(s *script) {
			for range patience - 1 {
				s.send(1, "", 0, 3, "")
			}
		},
	} {
		s := newScript(roomy)
		s.connect()
		s.send(0, "", 2, 0, "c")
		s.send(1, "", 0, 3, "")
		wait(s)
		require.Empty(t, s.said())
		s.send(1, "", 0, 3, "")
		require.Equal(t, "0:gap2 0:c", s.said())
	}
}

func TestResetConnectionEndsInTime(t *testing.T) {
	s := newScript(roomy)
	s.send(0, "R", 0, 0, "")
	s.port++
	s.now.Time = s.now.Time.Add(2 * linger)
	s.connect()
	assert.Equal(t, "0:RST end", s.said())
}

func TestLimits(t *testing.T) {
	s := newScript(Limits{Conns: 2, Queued: 2*pieceCost + 2})
	s.wanted = true
	s.connect()
	for i, payload := range []string{"b", "c", "d"} {
		require.Empty(t, s.said())
		s.send(0, "", i+1, 0, payload)
	}
	require.Equal(t, "0:gap1 0:b 0:c 0:d", s.said())

	s.wanted = false
	for s.port = 2000; s.port < 2100; s.port++ {
		s.connect()
		if s.port%2 == 0 {
			s.send(0, "F", 0, 0, "")
			s.send(1, "F", 0, 1, "")
		}
		require.LessOrEqual(t, len(s.table.conns), 3)
	}
	s.said()
	s.port = 1000
	s.send(0, "", 3, 0, "de")
	require.Equal(t, "0:e", s.said(), "other traffic pushed out a wanted connection")

	s.wanted = true
	for s.port = 3000; s.port < 3002; s.port++ {
		s.connect()
	}
	require.Equal(t, "evicted", s.said())
}

func TestAnyOrderGivesTheSameStreams(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScript(roomy)
		s.isn[1] = rapid.Uint32().Draw(t, "isn")
		var sent [2][]byte
		var packets []func()
		for range rapid.IntRange(1, 30).Draw(t, "packets") {
			from := Side(rapid.IntRange(0, 1).Draw(t, "from"))
			fresh := len(sent[from])
			sent[from] = append(sent[from], rapid.StringMatching("[a-z]{1,5}").Draw(t, "bytes")...)
			for _, offset := range []int{fresh, rapid.IntRange(0, len(sent[from])-1).Draw(t, "copy")} {
				payload, ack := string(sent[from][offset:]), len(sent[from.Peer()])
				packets = append(packets, func() { s.send(from, "", offset, ack, payload) })
			}
		}
		s.connect()
		for _, send := range rapid.Permutation(packets).Draw(t, "order") {
			send()
		}
		s.table.Flush()
		require.Equal(t, string(sent[0]), string(s.data[0]))
		require.Equal(t, string(sent[1]), string(s.data[1]))
		require.NotContains(t, s.log, "skew")
		require.Zero(t, s.table.queued)
	})
}
