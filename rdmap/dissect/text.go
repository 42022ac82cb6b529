package dissect

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

// previewLen is how many bytes of data a message's line shows.
const previewLen = 16

// A clauses value is a list that prints with commas.
type clauses []string

func (c *clauses) add(applies bool, format string, args ...any) {
	if applies {
		*c = append(*c, fmt.Sprintf(format, args...))
	}
}

func (c clauses) String() string { return strings.Join(c, ", ") }

func count[N int | int64 | uint32 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func place(stag ddp.STag, to ddp.TO) string { return fmt.Sprintf("%#x (STag %#x)", to, stag) }

// preview shows the start of n bytes of data, as text if it is that.
func preview(data []byte, n uint64) string {
	data = data[:min(len(data), previewLen)]
	format := "%q"
	if slices.ContainsFunc(data, func(b byte) bool { return b < ' ' || b > '~' }) {
		format = "%x"
	}
	if uint64(len(data)) < n {
		format += "..."
	}
	return fmt.Sprintf(format, data)
}

func depth(d mpa.Depth) string {
	if d == mpa.NotNegotiated {
		return "not negotiated"
	}
	return fmt.Sprint(uint16(d))
}

func describeFrame(f *mpa.Frame) string {
	var c clauses
	c.add(f.Reject, "rejected")
	c.add(true, "revision %d", f.Revision)
	c.add(f.CRC, "wants CRCs")
	c.add(f.Markers, "wants markers")
	c.add(f.Enhanced, "IRD %s, ORD %s", depth(f.IRD), depth(f.ORD))
	c.add(f.PeerToPeer, "RTR %s", cmp.Or(f.RTR.String(), "of no kind"))
	n := uint64(len(f.PrivateData))
	c.add(n > 0, "%s of private data %s", count(n, "byte"), preview(f.PrivateData, n))
	return c.String()
}

func describeTerminate(t *rdmap.Terminate) string {
	return fmt.Sprintf("%v (error %d/%d/%d)", t, t.Cause.Layer(), t.Cause.Type(), t.Cause.Code())
}

func describeAtomic(r *rdmap.AtomicRequest) string {
	var c clauses
	c.add(true, "%v at %s", r.Op, place(r.STag, r.TO))
	if r.Op == rdmap.CmpSwap {
		c.add(true, "compare %#x", r.Compare)
		c.add(r.CompareMask != math.MaxUint64, "compare mask %#x", r.CompareMask)
		c.add(true, "swap %#x", r.Data)
		c.add(r.Mask != math.MaxUint64, "swap mask %#x", r.Mask)
	} else {
		c.add(true, "add %#x", r.Data)
		c.add(r.Mask != 0, "mask %#x", r.Mask)
	}
	c.add(true, "request %d", r.ID)
	return c.String()
}

// String describes the message in one line, without its Origin.
func (m *Message) String() string {
	var s string
	switch {
	case m.Frame == nil:
		s = fmt.Sprintf("%v: %v", m.Opcode, m.clauses())
	case m.Frame.Reply:
		s = "MPA Reply: " + describeFrame(m.Frame)
	default:
		s = fmt.Sprintf("MPA Request from %v to %v: %s", m.Src, m.Dst, describeFrame(m.Frame))
	}
	return s + remarks(m.Notes, m.Violations)
}

func remarks(notes []Note, violations []string) (s string) {
	for _, n := range notes {
		s += " [" + noteTexts[n][0] + "]"
	}
	for _, v := range violations {
		s += " [VIOLATION: " + v + "]"
	}
	return s
}

func (m *Message) clauses() (c clauses) {
	h := &m.Header
	c.add(m.RTR, "RTR")
	switch {
	case m.ReadRequest != nil:
		r := m.ReadRequest
		c.add(true, "%s from %s to %s", count(r.Size, "byte"), place(r.SourceSTag, r.SourceTO), place(r.SinkSTag, r.SinkTO))
	case m.Immediate != nil:
		c.add(true, "%x", m.Data)
	case m.AtomicRequest != nil:
		c.add(true, "%s", describeAtomic(m.AtomicRequest))
	case m.AtomicResponse != nil:
		c.add(true, "was %#x, request %d", m.AtomicResponse.Original, m.AtomicResponse.ID)
	case m.Terminate != nil:
		c.add(true, "%s", describeTerminate(m.Terminate))
	case !carriesData(m.Opcode):
		c.add(true, "an unreadable header of %s", count(m.Length, "byte"))
	case h.Tagged:
		c.add(true, "%s to %s", count(m.Length, "byte"), place(h.STag, h.TO))
	default:
		c.add(true, "%s", count(m.Length, "byte"))
	}
	c.add(m.Opcode.Invalidates(), "invalidates STag %#x", h.ULPData)
	c.add(!h.Tagged && m.Terminate == nil, "MSN %d", h.MSN)
	c.add(m.FPDUs > 1, "%d FPDUs", m.FPDUs)
	c.add(m.CRC != CRCOff, "CRC %v", m.CRC)
	c.add(m.Body == Body{} && len(m.Data) > 0, "data %s", preview(m.Data, m.Length))
	return c
}

// String describes the problem in one line, without its Origin.
func (p *Problem) String() string { return fmt.Sprintf("PROBLEM (%s): %s", p.Kind, p.Text) }

// A sheet is the text of a summary.
type sheet struct{ strings.Builder }

func (b *sheet) row(name, text string) { fmt.Fprintf(b, "\n  %-9s %s", name, text) }

func (b *sheet) notes(notes map[Note]int64) {
	for _, n := range slices.Sorted(maps.Keys(notes)) {
		if times := notes[n]; times > 1 {
			b.row("note", fmt.Sprintf("%s (%d times)", n.Text(), times))
		} else {
			b.row("note", n.Text())
		}
	}
}

// tally lists counts by name.
func tally[K ~string](counts map[K]int64) (c clauses) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		c.add(true, "%d %s", counts[name], name)
	}
	return c
}

// String describes the connection in several lines.
func (s *Summary) String() string {
	var b sheet
	fmt.Fprintf(&b, "connection #%d: %v > %v", s.Conn, s.Initiator, s.Responder)
	row := b.row
	for i, f := range [...]*mpa.Frame{s.Request, s.Reply} {
		if name := [...]string{"request", "reply"}[i]; f != nil {
			row(name, describeFrame(f))
		} else {
			row(name, "none in the capture")
		}
	}
	if s.Request != nil && s.Reply != nil && !s.Reply.Reject {
		row("agreed", s.terms())
	}

	var messages, fpdus clauses
	for _, t := range slices.Compact(slices.Clone(opcodeTypes[:])) {
		messages.add(s.Messages[t] > 0, "%d %s", s.Messages[t], t)
	}
	if len(messages) > 0 {
		row("messages", fmt.Sprintf("%v; %s of data", messages, count(s.Bytes, "byte")))
	}
	for crc := range CRCBad + 1 {
		fpdus.add(s.FPDUs[crc] > 0, "%d with CRC %v", s.FPDUs[crc], crc)
	}
	if len(fpdus) > 0 {
		row("FPDUs", fpdus.String())
	}
	row("ending", s.ending())
	b.notes(s.Notes)

	if s.Violations > 0 {
		row("protocol", count(s.Violations, "violation")+" of the RFCs")
	}
	if problems := tally(s.Problems); len(problems) > 0 {
		problems.add(s.Missing > 0, "%s not captured", count(s.Missing, "byte"))
		problems.add(s.Skipped > 0, "%s not decoded", count(s.Skipped, "byte"))
		row("problems", problems.String())
	}
	return b.String()
}

func (s *Summary) terms() string {
	request, reply := s.Request, s.Reply
	crc := request.CRC || reply.CRC
	var c clauses
	c.add(true, "revision %d", reply.Revision)
	c.add(crc, "CRCs on")
	c.add(!crc, "CRCs off")
	c.add(!request.Markers && !reply.Markers, "no markers")
	c.add(reply.Markers, "markers from the initiator")
	c.add(request.Markers, "markers from the responder")
	c.add(!reply.PeerToPeer, "no RTR")
	c.add(reply.PeerToPeer, "RTR %s", cmp.Or((request.RTR&reply.RTR).String(), "not agreed"))
	if request.Enhanced && reply.Enhanced {
		// Each frame gives its sender's depths, so they cross over (RFC 6581 §9.1).
		ord := min(request.ORD, reply.IRD)
		c.add(true, "initiator's ORD %s, responder's ORD %s", depth(ord), depth(reply.ORD))
	}
	return c.String()
}

func (s *Summary) ending() string {
	var steps []string
	if s.Reply != nil && s.Reply.Reject {
		steps = append(steps, "rejected by the responder")
	}
	for _, e := range s.Endings {
		who := "responder"
		if e.ByInitiator {
			who = "initiator"
		}
		switch {
		case e.Terminate != nil:
			steps = append(steps, fmt.Sprintf("terminated by the %s: %s", who, describeTerminate(e.Terminate)))
		case e.Reset:
			steps = append(steps, "reset by the "+who+" (RST)")
		default:
			steps = append(steps, "closed by the "+who+" (FIN)")
		}
	}
	if len(steps) == 0 {
		return "still open when the capture ends"
	}
	text := strings.Join(steps, ", then ")
	if s.Request != nil && s.Reply == nil && s.Missing == 0 {
		text += ", with the Request unanswered"
	}
	return text
}
