package link

import (
	"errors"
	"io"
	"sync"
	"syscall"

	"github.com/goiwarp/iwarp/internal/sock"
)

// A Tap has the methods of emul.Tap.
type Tap interface {
	Sent(b []byte)
	Received(b []byte)
	Closed(byPeer, reset bool)
}

// taps are the Taps of one connection. Where there are none it is nil.
type taps struct {
	mu         sync.Mutex
	all        []Tap
	ours, peer bool // Closed has been called for that side
}

func newTaps(all []Tap) *taps {
	if all == nil {
		return nil
	}
	return &taps{all: all}
}

func (ts *taps) sent(b []byte) {
	if ts != nil && len(b) > 0 {
		ts.each(nil, func(t Tap) { t.Sent(b) })
	}
}

func (ts *taps) received(b []byte) {
	if ts != nil && len(b) > 0 {
		ts.each(nil, func(t Tap) { t.Received(b) })
	}
}

func (ts *taps) closed(reset bool) {
	if ts != nil {
		ts.each(&ts.ours, func(t Tap) { t.Closed(false, reset) })
	}
}

// peerClosed takes the error of a read or write, which need not be the peer's doing.
func (ts *taps) peerClosed(err error) {
	if ts == nil {
		return
	}
	if reset := errors.Is(sock.Errno(err), syscall.ECONNRESET); reset || errors.Is(err, io.EOF) {
		ts.each(&ts.peer, func(t Tap) { t.Closed(true, reset) })
	}
}

// each calls f for each Tap, unless once is given and has been used.
func (ts *taps) each(once *bool, f func(Tap)) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if once != nil {
		if *once {
			return
		}
		*once = true
	}
	for _, t := range ts.all {
		f(t)
	}
}
