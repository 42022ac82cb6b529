package sock

import "sync/atomic"

// A Waker lets one thread sleep on a socket, and others wake it.
type Waker struct {
	in, out FD
	pending atomic.Bool // a byte is on its way to in
	fds     [2]pollFD
	buf     [16]byte
}

// NewWaker makes a Waker that has not been woken.
func NewWaker() (*Waker, error) {
	in, out, err := newPair()
	if err != nil {
		return nil, err
	}
	return &Waker{in: in, out: out}, nil
}

var oneByte = []byte{0}

// Wake ends the present sleep, or else the next.
func (w *Waker) Wake() {
	if !w.pending.Swap(true) {
		_, _ = w.out.write(oneByte) // there is room for one
	}
}

// clear follows a sleep that Wake has ended. The sleeper must look at what it
// waits for after this, as a Wake in between leaves no byte.
func (w *Waker) clear() {
	_, _ = w.in.read(w.buf[:]) // it is readable
	w.pending.Store(false)
}

// Await blocks until fd is readable, which it reports, or until Wake.
func (w *Waker) Await(fd FD) bool {
	w.fds = [2]pollFD{newPollFD(fd, pollIn), newPollFD(w.in, pollIn)}
	if poll(w.fds[:], -1) == 0 {
		return false
	}
	if w.fds[1].Revents != 0 {
		w.clear()
		return false
	}
	return true
}

// Close closes the Waker, which nobody may be using.
func (w *Waker) Close() {
	w.in.Close(false)
	w.out.Close(false)
}
