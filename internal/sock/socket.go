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
	native bool
	conn   net.Conn // until Detach, or on Windows for good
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

// WriteRecords writes what it can of parts, as records of the given lengths, which
// add up to that of parts. Only a native socket takes more than one part, and only
// there does sealed keep TCP from putting two records in one segment.
//
// Each record has a call of its own. sendmmsg would drop the error of any but its
// first message, and a reset that is lost so passes for an orderly close.
func (s *Socket) WriteRecords(v *Vector, parts [][]byte, records []int, sealed bool) (total int, err error) {
	part, parts := parts[0], parts[1:]
	for _, length := range records {
		var n int
		switch {
		case length > len(part):
			v.reset()
			left := length
			for ; left > len(part); part, parts = parts[0], parts[1:] {
				v.add(part)
				left -= len(part)
			}
			v.add(part[:left])
			part = part[left:]
			n, err = s.sendVector(v, sealed)
		case s.Native():
			n, err = s.send(part[:length], sealed)
			part = part[length:]
		default:
			n, err = s.write(part[:length])
			part = part[length:]
		}
		if total += n; n < length {
			break
		}
	}
	return total, err
}
