package verbs

import (
	"context"
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/verbs/internal/credit"
)

// The sender drives flow control. After each interval of messages it puts a
// marker in front of the next one, and the receiver answers the marker once Recv
// has returned all before it. The window is two intervals, and each answer moves
// it by one. Sends that the program posts itself are outside this count.
//
// A Recv that returns the message behind a marker has seen the marker, so the
// window always reaches at least one interval beyond what Recv has returned.
//
// Beyond the window, controlReceives are enough even if the program calls
// nothing. A receive is posted again as soon as its completion is polled, before
// the message has any effect, so only unpolled messages hold one. Of those:
//
//   - One is a marker. The next marker lies outside the window until this one
//     has been answered, and so polled.
//   - One is an answer. The next answers a marker that this side cannot send
//     until it has polled this answer.
//   - One is the final message, which is sent once.
const controlReceives = 3

// controlSends are slots in the send queue for a marker, two answers, the final
// message and its Read, so that the program keeps DefaultQueueDepth.
const controlSends = 5

type flow struct {
	token    uint64
	interval int // ours; 0 unless flow control was offered

	on     bool // the peer has it too
	peer   trailer
	window credit.Sender
	marked uint64 // messages in front of the last marker that was sent

	asked   bool   // the peer's marker awaits its answer
	askedAt uint64 // messages in front of it
}

func (f *flow) offered() bool      { return f.interval > 0 }
func (f *flow) awaitsAnswer() bool { return f.window.Returned() < f.marked }

func (f *flow) start(peerTrailer []byte) (err error) {
	f.peer, err = parseTrailer(peerTrailer)
	f.on, f.window.Window = err == nil, 2*uint64(f.peer.interval)
	return err
}

// awaitRoom takes messageTurn, once the peer can take a message that needs
// length bytes of its receive.
func (c *Conn) awaitRoom(ctx context.Context, length int64) error {
	f := &c.flow
	if f.on && length > int64(f.peer.maxMessage) {
		return fmt.Errorf("send: %w: %d bytes, but the peer's MaxMessage is %d", ErrInvalid, length, f.peer.maxMessage)
	}
	if err := c.messageTurn.enter(ctx); err != nil || !f.on {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var err error
		switch {
		case c.closing.begun:
			err = fmt.Errorf("send: %w", errConnClosed)
		case c.closing.peerBegun:
			err = fmt.Errorf("send: %w", errPeerClosed)
		case f.window.Room() > 0:
			return nil
		case c.inbox.ended != nil:
			err = fmt.Errorf("send: %w", c.explain(c.inbox.ended))
		default:
			err = c.awaitReceive(ctx)
		}
		if err != nil {
			c.messageTurn.leave()
			return err
		}
	}
}

// post posts a request of the program's, behind a marker if one is due.
func (c *Conn) post(wr SendWR) error {
	f := &c.flow
	counted := f.on && consumesReceive(wr.Op)
	wrs := c.wrs[:0]
	if counted && f.window.Sent-f.marked == uint64(f.peer.interval) {
		wrs = append(wrs, c.control(controlMarker, 0))
		wrs[0].Flags = Unsignaled
	}
	wrs = append(wrs, wr)
	n, err := c.QP.PostSend(wrs)
	if n > 0 && len(wrs) > 1 {
		f.marked = f.window.Sent
	}
	if err == nil && counted {
		f.window.Sent++
	}
	clear(wrs) // they refer to the program's memory
	return err
}

func (c *Conn) control(kind controlKind, count uint64) SendWR {
	return SendWR{ID: c.sends.id(kind), SGL: c.pool.control(c.flow.peer.token, kind, count)}
}

// onControl acts on a control message from the peer.
func (c *Conn) onControl(kind controlKind, count uint64) {
	f := &c.flow
	switch {
	case kind == controlMarker && !f.asked:
		f.asked, f.askedAt = true, c.inbox.received
	case kind == controlAnswer && f.awaitsAnswer():
		f.window.Return(f.marked)
	case kind == controlFinal && !c.closing.peerBegun:
		c.closing.peerBegun = true
		c.closing.confirm(count)
	default:
		c.fail(fmt.Errorf("%w: the peer broke flow control with an unexpected control message of kind %d", ErrConnectionLost, kind))
	}
}

// answer answers the peer's marker if it is time. It may release the lock.
func (c *Conn) answer() {
	if c.owesAnswer() {
		c.sends.reap()
		c.postAnswer()
	}
}

func (c *Conn) owesAnswer() bool {
	return c.flow.asked && c.inbox.consumed >= c.flow.askedAt && !c.closing.begun
}

// postAnswer leaves the answer owed if the program has filled the send queue.
// It does so too while another caller is polling SendCQ and two answers hold their
// slots, or more would pile up. Polling SendCQ, which frees slots, comes here again.
func (c *Conn) postAnswer() {
	if !c.owesAnswer() || c.QP.Err() != nil || c.sends.pending >= 2 && c.sends.poller.Busy() {
		return
	}
	switch err := c.sends.post(c.control(controlAnswer, 0)); {
	case err == nil:
		c.flow.asked = false
	case !errors.Is(err, ErrQueueFull):
		c.fail(fmt.Errorf("flow control: %w", err))
	}
}
