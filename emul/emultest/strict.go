package emultest

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// ApplyStrict adds strict mode's checks to cfg, and sets cfg.HoldFirstSend.
// Without this call they cost nothing. Choose cfg's fabric or profile first.
//
// Each misuse goes to report, once for each place in the program, and never
// from two goroutines at once. It is called as an [emul.Hooks] function is, so
// it must not block or use the emulator.
func ApplyStrict(cfg *emul.Config, report func(*Misuse)) { applyStrict(cfg, report) }

// applyStrict returns a last check, for when the program has ended.
func applyStrict(cfg *emul.Config, report func(*Misuse)) (finish func()) {
	c := &checker{
		report:   report,
		fabric:   fabricOf(cfg) != verbs.IWARP,
		reported: map[reportKey]bool{},
		created:  map[any]stack{},
		regions:  map[verbs.LKey][]verbs.MR{},
		sends:    map[verbs.QP]*sendQueue{},
		recvs:    map[any]*recvQueue{},
		feeders:  map[verbs.CQ]*feeders{},
	}
	cfg.HoldFirstSend = true
	cfg.Hooks = append(slices.Clip(cfg.Hooks), emul.Hooks{
		Created: c.onCreated, Closed: c.onClosed, PostSend: c.onPostSend, PostRecv: c.onPostRecv,
		Retire: c.onRetire, Polled: c.onPolled, Observed: c.onObserved, Placing: c.onPlacing, Hazard: c.onHazard,
	})
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.checkClosed()
	}
}

// A checker is strict mode's view of a provider's objects.
type checker struct {
	mu       sync.Mutex
	report   func(*Misuse)
	fabric   bool // RoCE or InfiniBand
	reported map[reportKey]bool
	created  map[any]stack
	regions  map[verbs.LKey][]verbs.MR // keys are unique only within a device
	sends    map[verbs.QP]*sendQueue
	recvs    map[any]*recvQueue // by QP or SRQ
	feeders  map[verbs.CQ]*feeders

	closed      []*closedRegion // oldest first
	closedBytes int
}

type reportKey struct {
	kind         MisuseKind
	object, site string
}

// found reports a misuse of object, by r if that is not nil.
func (c *checker) found(kind MisuseKind, object any, r *request, format string, args ...any) {
	c.submit(&Misuse{Kind: kind, Object: object, detail: fmt.Sprintf(format, args...)}, r)
}

// submit completes m, and reports it unless its place has been reported.
func (c *checker) submit(m *Misuse, r *request) {
	if r != nil {
		m.Request, m.Site = &Request{ID: r.ID, Op: r.Op}, r.posted.site()
	} else if m.Site == "" {
		m.Site = c.created[m.Object].site()
	}
	if key := (reportKey{m.Kind, noun(m.Object), m.Site}); !c.reported[key] {
		c.reported[key] = true
		c.report(m)
	}
}

const addressHandle = "address handle"

func noun(object any) string {
	switch object.(type) {
	case verbs.PD:
		return "PD"
	case verbs.MR:
		return "MR"
	case verbs.MW:
		return "MW"
	case verbs.CQ:
		return "CQ"
	case verbs.CompChannel:
		return "completion channel"
	case verbs.SRQ:
		return "SRQ"
	case verbs.QP:
		return "QP"
	case verbs.Listener:
		return "listener"
	case verbs.Endpoint:
		return "endpoint"
	}
	return addressHandle // whose one method all the others have too
}

func (c *checker) onCreated(object any) error {
	at := callers()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.created[object] = at
	switch o := object.(type) {
	case verbs.MR:
		c.regions[o.LKey()] = append(c.regions[o.LKey()], o)
		c.checkOpen(o.Bytes(), "registered", o, nil)
	case verbs.SRQ:
		c.recvs[o] = newRecvQueue()
	case verbs.CQ:
		c.feeders[o] = &feeders{srqs: map[verbs.SRQ]int{}}
	case verbs.QP:
		cfg := o.Config()
		c.sends[o], c.recvs[o] = new(sendQueue), newRecvQueue()
		c.feed(cfg, +1)
		for _, cq := range []verbs.CQ{cfg.SendCQ, cfg.RecvCQ} {
			if f := c.feeders[cq]; f != nil && f.total() > cq.Depth() {
				c.found(CQTooSmall, cq, nil, "it holds %d completions, but with the QP made at %s its queues hold %d requests, "+
					"and all complete at once when connections end", cq.Depth(), at.site(), f.total())
			}
		}
	}
	return nil
}

// feeders are the queues that complete on one CQ.
type feeders struct {
	depth int               // without the SRQs, which can be resized
	srqs  map[verbs.SRQ]int // with how many QPs lead from each to the CQ
}

func (f *feeders) total() int {
	total := f.depth
	for srq := range f.srqs {
		total += srq.Config().Depth
	}
	return total
}

// feed adds a QP's queues to its CQs, or with a sign of -1 takes them away.
func (c *checker) feed(cfg verbs.QPConfig, sign int) {
	if f := c.feeders[cfg.SendCQ]; f != nil {
		f.depth += sign * cfg.SendDepth
	}
	f := c.feeders[cfg.RecvCQ]
	if f == nil {
		return
	}
	if cfg.SRQ == nil {
		f.depth += sign * cfg.RecvDepth
		return
	}
	if f.srqs[cfg.SRQ] += sign; f.srqs[cfg.SRQ] == 0 {
		delete(f.srqs, cfg.SRQ)
	}
}

func (c *checker) onClosed(object any, byProvider bool) {
	at := callers()
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.created[object]; !ok {
		return // an earlier hook refused it
	}
	if byProvider {
		c.found(LeftOpen, object, nil, "this %s was never closed", noun(object))
	}
	switch o := object.(type) {
	case verbs.MR:
		c.closeRegion(o, at, byProvider)
		c.retire(o, at)
	case verbs.CQ:
		delete(c.feeders, o)
	case verbs.QP:
		c.feed(o.Config(), -1)
		delete(c.sends, o)
	}
	if !byProvider && noun(object) == addressHandle {
		c.closeAH(object, at)
	}
	delete(c.recvs, object)
	if delete(c.created, object); len(c.created) == 0 {
		c.checkClosed()
	}
}

func (c *checker) onHazard(qp verbs.QP, h emul.Hazard) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sq := c.sends[qp]
	if sq == nil {
		return
	}
	switch h {
	case emul.HazardUnsignaledFull:
		c.found(UnsignaledFull, qp, sq.last, "all %d slots of QP %d are unsignaled, and an adapter frees them only when a "+
			"later completion is polled; signal at least one request in every %[1]d", qp.Config().SendDepth, qp.Num())
	case emul.HazardSendFirst:
		sq.held = time.AfterFunc(initiatorPatience, func() { c.failIfHeld(qp, sq) })
	case emul.HazardNoReceive, emul.HazardDropped:
		var last *request
		if rq := c.recvs[recvQueueOf(qp)]; rq != nil {
			last = rq.last
		}
		after := "before any receive was posted"
		if last != nil {
			after = "after the last receive was used"
		}
		kind := NoReceive
		if h == emul.HazardDropped {
			kind = Dropped
		}
		c.found(kind, qp, last, "a message reached QP %d %s; post each receive before the peer may send", qp.Num(), after)
	}
}

// initiatorPatience is how long a responder's work may wait for the initiator to
// speak. Waiting is legal, and an initiator on a busy machine can be slow.
const initiatorPatience = 2 * time.Second

// failIfHeld ends a wait that would last for ever on an adapter.
func (c *checker) failIfHeld(qp verbs.QP, sq *sendQueue) {
	// Both calls refuse only what is not the emulator's.
	counters, _ := emul.CountersOf(qp)
	c.mu.Lock()
	var m *Misuse
	if sq.release() && counters.Received.FPDUs == 0 {
		m = sendFirst(qp)
		c.submit(m, sq.first)
	}
	c.mu.Unlock()
	if m != nil {
		_ = emul.Fail(qp, m)
	}
}

func sendFirst(qp verbs.QP) *Misuse {
	return &Misuse{Kind: SendFirst, Object: qp, detail: fmt.Sprintf("QP %d accepted a connection with no RTR, so an adapter sends nothing "+
		"until the initiator has; let the initiator speak first", qp.Num())}
}
