package verbs

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/goiwarp/iwarp/internal/ring"
	"github.com/goiwarp/iwarp/verbs/internal/poller"
)

// A sendCQ is a Conn's send CQ without the completions of the Conn's own requests.
// Its unexported methods are called under the Conn's lock, and may release it.
type sendCQ struct {
	CQ
	c      *Conn
	poller poller.Poller[Completion]
	// firstID starts the IDs of the Conn's own requests. The program may use any
	// ID, so it is random.
	firstID uint64

	pending  int                    // own signaled requests that have not completed
	messages uint64                 // the program's requests that were seen to succeed and consume a receive
	kept     ring.Queue[Completion] // the program's, met on the way to the Conn's own

	wr [1]SendWR
	wc [1]Completion
}

// ownRead stands for the Read behind the final message, among the kinds of control message.
const ownRead controlKind = 0

func (s *sendCQ) init(c *Conn, cq CQ) {
	s.CQ, s.c, s.firstID = cq, c, rand.Uint64()
	s.poller.CQ, s.poller.Mutex = cq, &c.mu
}

func (s *sendCQ) id(kind controlKind) uint64 { return s.firstID + uint64(kind) }

// Unwrap returns the device's CQ.
func (s *sendCQ) Unwrap() CQ { return s.CQ }

func (s *sendCQ) Poll(wcs []Completion) (int, error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return s.poll(wcs)
}

func (s *sendCQ) Wait(ctx context.Context, wcs []Completion) (int, error) {
	if len(wcs) == 0 {
		return 0, fmt.Errorf("wait: %w: no room for a completion", ErrInvalid)
	}
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return s.wait(ctx, wcs)
}

func (s *sendCQ) poll(wcs []Completion) (int, error) {
	if n := s.takeKept(wcs); n > 0 {
		return n, nil
	}
	for {
		polled, err := s.poller.Poll(wcs)
		if n := s.filter(wcs[:polled]); n > 0 || polled == 0 {
			return n, err
		}
	}
}

func (s *sendCQ) wait(ctx context.Context, wcs []Completion) (int, error) {
	for {
		if n := s.takeKept(wcs); n > 0 {
			return n, nil
		}
		polled, err := s.poller.Wait(ctx, wcs)
		if n := s.filter(wcs[:polled]); n > 0 || err != nil {
			return n, err
		}
	}
}

func (s *sendCQ) takeKept(wcs []Completion) int {
	n := min(len(wcs), s.kept.Len())
	for i := range n {
		wcs[i] = *s.kept.At(0)
		s.kept.Pop()
	}
	return n
}

// filter acts on the Conn's own completions, and moves the n others to the front.
func (s *sendCQ) filter(wcs []Completion) (n int) {
	for i := range wcs {
		wc := &wcs[i]
		switch own := wc.ID - s.firstID; {
		case own > controlKinds:
			if wc.Status == StatusOK && consumesReceive(wc.Op) && wc.QP == s.c.QP {
				s.messages++
			}
			wcs[n] = *wc
			n++
		case controlKind(own) != controlMarker:
			if s.pending--; controlKind(own) == ownRead && wc.Status == StatusOK {
				s.c.closing.confirm(s.c.closing.due)
			}
		}
	}
	s.c.postAnswer()
	return n
}

// post posts a signaled request of the Conn's own.
func (s *sendCQ) post(wr SendWR) error {
	s.wr[0] = wr
	n, err := s.c.QP.PostSend(s.wr[:])
	s.pending += n
	return err
}

// reap frees the slots of the Conn's own requests, for a program that only receives.
func (s *sendCQ) reap() {
	for s.pending > 0 && s.kept.Len() < s.Depth() {
		n, _ := s.poller.Poll(s.wc[:]) // a CQ that fails takes its QP with it
		if s.keep(n); n == 0 {
			return
		}
	}
}

// advance returns once this caller or another has taken a completion.
func (s *sendCQ) advance(ctx context.Context) error {
	n, err := s.poller.Wait(ctx, s.wc[:])
	s.keep(n)
	return err
}

func (s *sendCQ) keep(n int) {
	if s.filter(s.wc[:n]) > 0 {
		*s.kept.Push() = s.wc[0]
	}
}
