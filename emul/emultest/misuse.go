package emultest

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/goiwarp/iwarp/verbs"
)

// A Misuse is something that strict mode found: a software device would
// forgive it, or forgive it most of the time, and an adapter would not.
type Misuse struct {
	Kind MisuseKind
	// Object is the QP, SRQ, MR, CQ or other object concerned.
	Object any
	// Request is the work request concerned, if there is one.
	Request *Request
	// Site is the "file:line" at which the program posted Request or, without
	// one, created Object.
	Site string

	detail string
}

// A Request identifies a work request.
type Request struct {
	ID uint64
	Op verbs.Opcode
}

func (m *Misuse) Error() string {
	if m.Request == nil {
		return fmt.Sprintf("%v: %s (created at %s)", m.Kind, m.detail, m.Site)
	}
	return fmt.Sprintf("%v: %s (%v, ID %d, posted at %s)", m.Kind, m.detail, m.Request.Op, m.Request.ID, m.Site)
}

// MisuseKind is one of strict mode's checks.
type MisuseKind uint8

// The checks.
const (
	// BufferChanged is the data of a Send or Write changed by the program before
	// it could know that the request had finished. It can know from a completion
	// of that or a later request, from polling a receive or calling Peek on that
	// QP, or from the QP's end.
	BufferChanged MisuseKind = iota + 1
	// MRInUse is a region closed while a request that names it is outstanding, in
	// the same sense.
	MRInUse
	// UnsignaledFull is a send queue full of unsignaled work.
	UnsignaledFull
	// CQTooSmall is a CQ with less depth than the queues that complete on it.
	CQTooSmall
	// SendFirst is a responder that sends first on a connection with no RTR, to an
	// initiator that stays silent. An adapter would hang; strict mode fails the QP
	// after two seconds. On RoCE and InfiniBand either side may send first.
	SendFirst
	// NoReceive is a Send that arrived before its receive was posted. Request is
	// the last receive posted before then, if any. On RoCE and InfiniBand it is a
	// misuse only if the sender allows no RNR retry.
	NoReceive
	// LeftOpen is an object still open when its provider was closed.
	LeftOpen
	// UsedAfterClose is memory from PD.Alloc that was written to, sent inline or
	// registered after its region was closed. A plain read is not reported, but
	// finds the text "used after Close" in place of the data.
	UsedAfterClose
	// Dropped is a UC or UD message that was lost because no receive was posted.
	// Request is as for NoReceive.
	Dropped
	// AHInUse is an address handle closed while a request that names it is
	// outstanding, in the sense of BufferChanged.
	AHInUse
)

func (k MisuseKind) String() string {
	names := []string{"buffer changed", "MR in use", "send queue full of unsignaled work", "CQ too small",
		"responder sends first", "no receive", "left open", "used after Close", "message dropped", "address handle in use"}
	if k == 0 || int(k) > len(names) {
		return fmt.Sprintf("MisuseKind(%d)", uint8(k))
	}
	return names[k-1]
}

// A stack is where a call came from. It is turned into text only for a report.
type stack [16]uintptr

func callers() (s stack) {
	runtime.Callers(3, s[:]) // from the caller of the hook
	return s
}

// site gives the innermost frame that is the program's, and not the library's.
func (s stack) site() string {
	const module = "github.com/goiwarp/iwarp/"
	frames := runtime.CallersFrames(s[:])
	for {
		f, more := frames.Next()
		name, ours := strings.CutPrefix(f.Function, module)
		pkg, _, _ := strings.Cut(name, ".")
		library := ours && (pkg == "verbs" || pkg == "emul" || pkg == "emul/emultest")
		if !more || !library && pkg != "runtime" {
			return fmt.Sprintf("%s:%d", f.File, f.Line)
		}
	}
}
