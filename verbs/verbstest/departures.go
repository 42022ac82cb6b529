package verbstest

import (
	"slices"
	"strings"
)

// A departure is a way in which real drivers differ from the RFCs, or from the
// strictest adapter, whose rules the API states.
type departure struct {
	drivers string // separated by spaces
	what    string
}

var (
	completesEarly     = departure{"siw", "completes a Send or Write ahead of an earlier Read (RFC 5040 §5.5)"}
	laxReadSink        = departure{"siw", "places a Read Response in a region without RemoteWrite"}
	ignoresSolicited   = departure{"siw", "does not fire a solicited-only notification for a receive"}
	refusalIsFlush     = departure{"siw", "reports a Read that the peer refused as flushed"}
	tooLongIsNoBuffer  = departure{"siw", "sends Terminate 1/2/2 for a Send that is too long, where RFC 5041 §7.2 has 1/2/5"}
	silentOnInvalidate = departure{"siw", "sends no Terminate when it cannot invalidate a key (RFC 5040 §7.2)"}
	invalidatesShared  = departure{"siw", "lets a peer invalidate a region that other connections share (RFC 5040 §8.1.1)"}
	overtakenSend      = departure{"siw", "fails a Send or Write with a local operation error if the connection ends as its last bytes leave"}
	missesWrap         = departure{"siw", "finds a range that wraps to be in bounds, and then fails with 1/0/0 or no Terminate (RFC 5041 §7.1)"}
	vagueStatus        = departure{"siw rxe", "gives a request with a bad local key, range or right a general status"}
	vagueLength        = departure{"rxe", "reports a Send that is too long as an operation error, at both ends"}
	noAccessEvent      = departure{"rxe", "raises no event when it refuses a peer's access"}
	faultIsFlush       = departure{"rxe", "reports the send queue's request at fault as flushed"}
	overtakenRefusal   = departure{"rxe", "can deliver the peer's disconnect ahead of its refusal, and so flush the refused request"}
	ignoresWindowRange = departure{"rxe", "checks a request against the range of a window's region, not the window's"}
	refusesMisaligned  = departure{"rxe", "refuses to post a misaligned atomic"}
	noLoopbackChecksum = departure{"rxe", "leaves out the IPv4 checksum of a datagram that stays on its device"}
	replacesHopLimit   = departure{"rxe", "sends with the hop limit of the IP route, which Linux puts in place of the program's"}
	dropsLongDatagram  = departure{"rxe", "completes a datagram that is longer than the MTU with success, and drops it"}
)

// departs reports whether the node's driver has the departure, and logs it.
func (n *node) departs(d departure) bool {
	if !slices.Contains(strings.Fields(d.drivers), n.driver) {
		return false
	}
	n.f.Helper()
	n.f.Logf("departure: %s %s", n.driver, d.what)
	return true
}

// skipIf skips the rest of a test that the departure makes pointless.
func (n *node) skipIf(d departure) {
	n.f.Helper()
	if n.departs(d) {
		n.f.SkipNow()
	}
}
