package mpa

import "fmt"

// An Offer is what one side brings to MPA setup.
type Offer struct {
	Revision uint8 // to ask for, or the highest to accept: 1 or 2
	CRC      bool
	Markers  bool // ask the peer to send markers
	// RTR is the kinds that this side can send, or accept. An initiator with none
	// asks for the client-server model; a responder with none accepts any.
	RTR      RTR
	IRD, ORD Depth
	// MaxIRD is how far IRD may be raised to cover the peer's ORD.
	MaxIRD Depth
	// FixedDepths sends NotNegotiated in place of IRD and ORD. A peer that states
	// its own IRD still caps ORD.
	FixedDepths bool
}

// Terms are the outcome of MPA setup, for one side.
type Terms struct {
	Revision    uint8
	Initiator   bool
	CRC         bool
	SendMarkers bool
	RecvMarkers bool
	RTR         RTR // the one kind that the initiator sends first, or none
	IRD, ORD    Depth
}

// preferred picks one kind. Read comes first, as Chelsio adapters insist on it.
func (r RTR) preferred() RTR {
	for _, kind := range [...]RTR{RTRRead, RTRWrite, RTRSend} {
		if r&kind != 0 {
			return kind
		}
	}
	return 0
}

// Request returns the initiator's frame.
func (o *Offer) Request(privateData []byte) Frame {
	f := Frame{Markers: o.Markers, CRC: o.CRC, Revision: o.Revision, PrivateData: privateData}
	if o.Revision < 2 {
		return f
	}
	f.Enhanced, f.PeerToPeer, f.RTR = true, o.RTR != 0, o.RTR
	f.IRD, f.ORD = o.IRD, o.ORD
	if o.RTR&RTRRead != 0 {
		f.ORD = max(f.ORD, 1) // the RTR needs a slot at the responder
	}
	if o.FixedDepths {
		f.IRD, f.ORD = NotNegotiated, NotNegotiated
	}
	return f
}

// CheckRequest tells whether req can be answered. If not, the responder closes
// the connection without a Reply (RFC 5044 §7.1.1).
func (o *Offer) CheckRequest(req *Frame) error {
	if req.Reply {
		return fmt.Errorf("%w: a Reply came in place of a Request", ErrFrame)
	}
	return o.checkRevision(req)
}

func (o *Offer) checkRevision(f *Frame) error {
	if f.Revision < 1 || f.Revision > o.Revision {
		return fmt.Errorf("%w: revision %d, but this side takes 1 to %d", ErrFrame, f.Revision, o.Revision)
	}
	return nil
}

// Reply answers a Request that has passed CheckRequest. To refuse it, set
// Reject in the frame.
func (o *Offer) Reply(req *Frame, privateData []byte) (Frame, Terms) {
	t := Terms{
		Revision: req.Revision, CRC: o.CRC || req.CRC, SendMarkers: req.Markers, RecvMarkers: o.Markers,
		IRD: o.IRD, ORD: o.ORD,
	}
	f := Frame{Reply: true, Markers: o.Markers, CRC: t.CRC, Revision: req.Revision, PrivateData: privateData}
	if !req.Enhanced {
		return f, t
	}
	if req.PeerToPeer {
		accepted := o.RTR
		if accepted == 0 {
			accepted = anyRTR
		}
		// With no kind in common, name our own (RFC 6581 §9.2).
		if t.RTR = (req.RTR & accepted).preferred(); t.RTR == 0 {
			t.RTR = accepted.preferred()
		}
	}
	if t.RTR == RTRRead {
		t.IRD = max(t.IRD, 1)
	}
	// RFC 6581 §9.1: each frame gives its sender's depths, so they cross over.
	f.Enhanced, f.PeerToPeer, f.RTR = true, req.PeerToPeer, t.RTR
	f.IRD, f.ORD = NotNegotiated, NotNegotiated
	if !o.FixedDepths && req.ORD != NotNegotiated {
		f.IRD = t.IRD
	}
	t.ORD = min(t.ORD, req.IRD) // NotNegotiated is above any depth
	if !o.FixedDepths && req.IRD != NotNegotiated {
		f.ORD = t.ORD
	}
	return f, t
}

// Conclude gives the initiator's terms, from a Reply that is not a rejection.
// An error that wraps an [Error] is to be sent in a Terminate, framed by the
// terms returned with it. After any other, just close.
func (o *Offer) Conclude(rep *Frame) (Terms, error) {
	if !rep.Reply {
		return Terms{}, fmt.Errorf("%w: a Request came in place of a Reply", ErrFrame)
	}
	if err := o.checkRevision(rep); err != nil {
		return Terms{}, err
	}
	t := Terms{
		Revision: rep.Revision, Initiator: true, CRC: o.CRC || rep.CRC, SendMarkers: rep.Markers, RecvMarkers: o.Markers,
		IRD: o.IRD, ORD: o.ORD,
	}
	if !rep.Enhanced {
		return t, nil
	}
	t.ORD = min(t.ORD, rep.IRD) // NotNegotiated is above any depth
	if !o.FixedDepths && rep.ORD != NotNegotiated && rep.ORD > t.IRD {
		if rep.ORD > o.MaxIRD {
			return t, fmt.Errorf("%w: the peer wants %d, and the limit is %d", ErrIRD, rep.ORD, o.MaxIRD)
		}
		t.IRD = rep.ORD
	}
	if rep.PeerToPeer {
		if t.RTR = (rep.RTR & o.RTR).preferred(); t.RTR == 0 {
			return t, fmt.Errorf("%w: this side offered [%v], and the peer wants [%v]", ErrRTR, o.RTR, rep.RTR)
		}
	}
	return t, nil
}
