package ib

import "time"

// window is how many PSNs may be outstanding (§9.7.1).
const window = 1 << 23

// A Requester numbers the packets of a QP's requests, and decides when those that
// were refused are sent again.
type Requester struct {
	// Oldest is the first PSN of the oldest request that is not complete.
	Oldest, Next PSN
	Attempt      uint8

	refusals uint32 // in a row, of one kind
	rnr      bool   // which kind
	since    time.Duration
}

// Start numbers the requests from psn on.
func (r *Requester) Start(psn PSN) { *r = Requester{Oldest: psn, Next: psn, Attempt: r.Attempt + 1} }

// HasRoom reports whether a request of that many packets may start.
func (r *Requester) HasRoom(packets uint32) bool {
	return r.Next == r.Oldest || r.Next.Since(r.Oldest)+packets <= window
}

// Probing reports whether the oldest request has been refused, so that it should go alone.
func (r *Requester) Probing() bool { return r.refusals > 0 }

// Take returns the first PSN of the next packets.
func (r *Requester) Take(packets uint32) PSN {
	psn := r.Next
	r.Next = psn.Add(packets)
	return psn
}

// Outstanding reports whether psn has been sent and is not complete. A response
// for any other is ignored (§9.7.6.1.2).
func (r *Requester) Outstanding(psn PSN) bool { return psn.Since(r.Oldest) < r.Next.Since(r.Oldest) }

// Complete notes that the oldest request, of that many packets, has succeeded.
func (r *Requester) Complete(packets uint32) { r.Oldest, r.refusals = r.Oldest.Add(packets), 0 }

// Retries are the limits that a program has set.
type Retries struct {
	Timeout       Timeout
	Count, RNRMax uint8
}

// Patience is how long a request goes unanswered before it fails, or 0 for ever.
func (l Retries) Patience() time.Duration { return l.Timeout.Duration() * time.Duration(l.Count+1) }

// readyFloor is the least time that a peer gets to connect its QP. A busy machine is
// far slower than a fabric.
const readyFloor = time.Second

// goBack starts a new attempt from the oldest request, and returns a pause that grows.
func (r *Requester) goBack(now time.Duration, rnr bool) time.Duration {
	if r.refusals == 0 || r.rnr != rnr {
		r.refusals, r.rnr, r.since = 0, rnr, now
	}
	r.Next = r.Oldest
	r.Attempt++
	r.refusals = min(r.refusals+1, 1<<30)
	return 500 * time.Microsecond << min(r.refusals-1, 6)
}

// NoReceive goes back after an RNR NAK, and tells when to send again, if at all.
func (r *Requester) NoReceive(now time.Duration, l Retries, wait RNRTimer) (pause time.Duration, retry bool) {
	pause = r.goBack(now, true)
	// Nothing counts retries that last for ever, so they need not wait the whole time.
	if l.RNRMax == MaxRetries {
		return min(pause, wait.Duration()), true
	}
	return wait.Duration(), r.refusals <= uint32(l.RNRMax)
}

// Unanswered goes back after a refusal that hardware would have kept silent about,
// and tells when to send again, if at all. waited is how long that took to learn.
func (r *Requester) Unanswered(now, waited time.Duration, l Retries, why Refusal) (pause time.Duration, retry bool) {
	pause = r.goBack(now-waited, false)
	patience := l.Patience()
	if patience == 0 {
		return pause, true
	}
	if why == RefusedForNow {
		patience = max(patience, readyFloor)
	}
	left := r.since + patience - now
	return min(pause, left), left > 0
}
