package iwarpconn

import (
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

// A terminateScanner looks for a Terminate among FPDUs that are being discarded:
// the peer may have refused a message that completed here.
type terminateScanner struct {
	dec   mpa.Decoder
	skip  int // the rest of an FPDU whose start has been handled
	held  []byte
	done  bool
	found error
}

func (s *terminateScanner) Refusal() error { return s.found }

func (s *terminateScanner) Scan(b []byte) {
	if s.done {
		return
	}
	n := min(s.skip, len(b))
	s.skip -= n
	s.held = append(s.held, b[n:]...)
	rest := s.held
	for !s.done {
		ulpdu, n, err := s.dec.Next(rest)
		if n == 0 {
			break
		}
		if rest, s.done = rest[n:], err != nil; s.done {
			break
		}
		if t := rdmap.TerminateIn(ulpdu); t != nil {
			s.found, s.done = receivedTerminate(t), true
		}
	}
	s.held = append(s.held[:0], rest...)
}
