package sock

import (
	"io"
	"net"
	"time"
)

// A Socket is a TCP connection that has been taken out of Go's poller, where each
// packet would wake an idle thread. Its calls never block: with nothing to read or
// no room to write they return 0 and no error.
type Socket struct {
	FD
	// Records counts those that WriteRecords has written, or begun to.
	Records uint32

	native  bool
	limited bool // see limitUnsent
	probe   [1]pollFD
	conn    net.Conn // until Detach, or on Windows for good
}

// A BlockingConn is a connection whose calls wait.
type BlockingConn interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
}

// Native reports whether the socket uses the calls that only Linux has.
func (s *Socket) Native() bool { return HasNative && s.native }

// Read reads into b, which must not be empty.
func (s *Socket) Read(b []byte) (int, error) {
	if s.Native() {
		return s.Recv(b)
	}
	return s.read(b)
}

// Write writes what it can of b.
func (s *Socket) Write(b []byte) (int, error) {
	if s.Native() {
		return s.Send(b)
	}
	return s.write(b)
}

// A Record is bytes that are written in one call, and with which TCP should start
// a segment.
type Record struct {
	Len int
	// Whole is set if it fits one segment, and TCP must not cut it.
	Whole bool
}

// WriteRecords writes what it can of parts, as records whose lengths add up to that
// of parts. Only a native socket takes more than one part. With sealed unset, TCP
// may join records.
//
// A native socket ends each record with MSG_EOR. A portable one can only hold a
// Whole record back until TCP has sent all before it, where the system tells that.
//
// Each record has a call of its own. sendmmsg would drop the error of any but its
// first message, and a reset that is lost so passes for an orderly close.
func (s *Socket) WriteRecords(v *Vector, parts [][]byte, records []Record, sealed bool) (total int, err error) {
	part, parts := parts[0], parts[1:]
	for _, r := range records {
		var n int
		switch {
		case r.Len > len(part):
			v.reset()
			left := r.Len
			for ; left > len(part); part, parts = parts[0], parts[1:] {
				v.add(part)
				left -= len(part)
			}
			v.add(part[:left])
			part = part[left:]
			n, err = s.sendVector(v, sealed)
		case s.Native():
			n, err = s.send(part[:r.Len], sealed)
			part = part[r.Len:]
		case s.mayWrite(sealed && r.Whole):
			n, err = s.write(part[:r.Len])
			part = part[r.Len:]
		}
		s.Records += uint32(min(n, 1))
		if total += n; n < r.Len {
			break
		}
	}
	return total, err
}

// mayWrite reports whether a record can follow what has been written. If not, the
// socket becomes writable when it can.
func (s *Socket) mayWrite(whole bool) bool {
	if whole != s.limited {
		s.limited = s.limitUnsent(whole) && whole
	}
	if !s.limited {
		return true
	}
	s.probe[0] = newPollFD(s.FD, pollOut)
	return poll(s.probe[:], 0) > 0
}
