package dissect

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// keyLen is the length of the text that opens a Request or Reply.
const keyLen = 16

type streamState uint8

const (
	atFrame streamState = iota // the window starts with a Request or Reply, if anything
	atFPDU                     // the window starts with an FPDU
	hunting                    // neither is known
)

// A stream cuts one direction of a conn into its setup frame and FPDUs.
type stream struct {
	window
	conn  *conn
	side  tcpflow.Side
	state streamState

	framed bool  // its Request or Reply has been seen
	origin int64 // the offset after that frame, from which markers count
	lossy  bool  // bytes are missing, and the frame may have been among them
	hunted int   // bytes searched since then

	missing, skipped int64
}

func (s *stream) write(b []byte, at tcpflow.Stamp) {
	s.grow(func() {
		s.buf = append(s.buf, b...)
		s.extend(len(b), false, at)
	})
}

// hole stands for n bytes that were not captured.
func (s *stream) hole(n int64, at tcpflow.Stamp) {
	s.lossy, s.hunted = true, 0
	s.missing += n
	// No FPDU that has begun reaches further than this.
	fill := int(min(n, mpa.MaxFPDU))
	s.grow(func() {
		s.buf = append(s.buf, make([]byte, fill)...)
		s.extend(fill, true, at)
	})
	if n > int64(fill) {
		s.giveUp()
		s.offset += n - int64(fill)
	}
}

// grow decodes what add puts in the window.
func (s *stream) grow(add func()) {
	d := s.conn.decoder
	d.held -= s.size()
	borrowed := len(s.buf) == 0
	if borrowed {
		s.buf = d.spare[:0]
	}
	add()
	if borrowed {
		d.spare = s.buf
	}
	before := s.offset
	s.advance(false)
	switch {
	case len(s.buf) == 0:
		s.buf, s.spans = nil, nil
	case borrowed || s.offset != before:
		s.buf, s.spans = bytes.Clone(s.buf), slices.Clone(s.spans)
	}
	if d.held += s.size(); d.held > d.maxHeld && len(s.buf) > 0 {
		if s.conn.session != nil {
			s.report(len(s.buf), KindLimit, "too many FPDUs are unfinished at once, so this one is dropped")
		}
		s.giveUp()
	}
}

// giveUp decodes what it can without waiting for more, and empties the window.
func (s *stream) giveUp() {
	s.conn.held -= s.size()
	s.lossy = true
	s.lose()
	s.advance(true)
	s.buf, s.spans = nil, nil
}

// finish is for the end of the stream.
func (s *stream) finish(why string) {
	if len(s.buf) == 0 {
		return
	}
	switch have := len(s.buf); {
	case s.state == atFrame && (have >= keyLen || s.conn.session != nil):
		s.conn.identify(s.side)
		s.report(have, KindIncomplete, "%s after %s of a Request or Reply", why, count(have, "byte"))
	case s.state == atFPDU:
		dec := s.decoder(0)
		if n, _ := dec.Peek(s.buf); n > 0 {
			s.report(have, KindIncomplete, "%s inside an FPDU, after %d of its %d bytes", why, have, n)
		} else {
			s.report(have, KindIncomplete, "%s inside an FPDU, before the end of its length", why)
		}
	}
	s.giveUp()
}

// advance decodes until it needs more bytes, or if final until there are none.
func (s *stream) advance(final bool) {
	for progress := true; progress && len(s.buf) > 0; {
		switch s.state {
		case atFrame:
			progress = s.frame()
		case atFPDU:
			progress = s.fpdu()
		case hunting:
			progress = s.hunt(final)
		}
		if !progress && final {
			s.lose()
			s.skip(1)
			progress = true
		}
	}
}

// lose records that the place of the next FPDU is no longer known.
func (s *stream) lose() {
	s.state = hunting
	if c := s.conn; c.session != nil {
		c.senders[s.side].miss()
	}
}

// skip drops n bytes of the first span, undecoded.
func (s *stream) skip(n int) {
	if !s.spans[0].hole {
		s.skipped += int64(n)
	}
	s.drop(n)
}

// report places a problem at the packet that brought the first n bytes.
func (s *stream) report(n int, kind Kind, format string, args ...any) {
	s.conn.report(s.side, s.spanOf(n-1).at, kind, format, args...)
}

// frame takes a Request or Reply, and reports false if it needs more bytes.
func (s *stream) frame() bool {
	c := s.conn
	known := s.known(len(s.buf))
	f, n, err := mpa.ParseFrame(s.buf[:known])
	if errors.Is(err, io.ErrUnexpectedEOF) {
		const enhancedLen = 4
		switch {
		case len(s.buf) < n:
			return false
		case known < mpa.FrameHeaderLen || f.Enhanced && known < mpa.FrameHeaderLen+enhancedLen:
			if known >= keyLen {
				c.identify(s.side)
			}
			s.lose()
			s.skip(1)
			return true
		}
		f, n, err = mpa.ParseFrame(s.buf) // only private data is missing
	}
	if err != nil {
		if keyed(s.buf[:known]) {
			c.identify(initiatorOf(&f, s.side))
		}
		if c.session != nil && (!s.lossy || keyed(s.buf[:known])) {
			s.report(min(known, keyLen), KindMalformed, "%v", err)
			s.lose()
			s.skip(1)
		}
		s.state = hunting
		return true
	}

	if f.Revision == ib.Revision && c.session == nil {
		c.fabric = true
		c.skip("a TCP connection is the emulator's roce or ib fabric, which only --pcap records as RoCE v2")
		s.drop(len(s.buf))
		return true
	}
	c.identify(initiatorOf(&f, s.side))
	f.PrivateData = bytes.Clone(f.PrivateData)
	m := &Message{Frame: &f}
	c.note(m, NotePartial, known < n)
	c.note(m, NoteSplitFrame, s.cutWithin(0, n))
	c.note(m, NoteDataBehindFrame, known >= n && !s.endsPacket(n))
	c.setup(s.side, s.spanOf(n-1).at, m)
	s.drop(n)
	s.state, s.framed, s.origin, s.skipped = atFPDU, true, s.offset, 0
	return true
}

// keyed reports whether b starts with the key of a Request or Reply.
func keyed(b []byte) bool {
	if len(b) < keyLen || b[0] != 'M' {
		return false
	}
	_, _, err := mpa.ParseFrame(b[:keyLen])
	return errors.Is(err, io.ErrUnexpectedEOF)
}

func initiatorOf(f *mpa.Frame, sender tcpflow.Side) tcpflow.Side {
	if f.Reply {
		return sender.Peer()
	}
	return sender
}
