package emultest

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/emulopt"
)

// A Fault is one thing that goes wrong. Delay and Bandwidth apply to every
// connection; each of the others happens once.
type Fault struct {
	Kind FaultKind
	// At is the number of the event that sets the fault off, from 1. Zero means 1.
	At int64
	// UpTo, if not zero, lets the seed pick that number from At to UpTo.
	UpTo int64
	// Duration is the time that Delay adds, or that a stall or NotReady lasts. A
	// stall without it never ends, and NotReady refuses just once.
	Duration time.Duration
	// Rate is Bandwidth's cap, in bytes a second.
	Rate int64
}

// FaultKind says what a [Fault] does, and so what its At counts.
//
// The kinds from Cut to Bandwidth act on what the provider sends. Each end of a
// connection counts for itself, and the first to reach At takes the fault.
// Bytes count from the start of MPA setup. Messages and FPDUs leave out RTRs and
// other empty Writes and Reads, and acknowledgements, so that the count does not
// depend on timing. QPs that are connected by number share a connection.
//
// The other kinds count over the whole provider. Lose and NotReady are for RoCE
// and InfiniBand, and count the messages that arrive and find a receive.
type FaultKind uint8

// The kinds of fault, each with its name in [ParseFault].
const (
	Cut            FaultKind = iota + 1 // "cut": a reset takes the place of the nth message
	CutByte                             // "cut-byte": or of the nth byte
	Stall                               // "stall": the nth message and all after it are held up
	StallByte                           // "stall-byte": or the nth byte
	Corrupt                             // "corrupt": one bit of the nth FPDU flips; only a CRC notices
	Delay                               // "delay": all bytes arrive Duration late
	Bandwidth                           // "bandwidth": each connection sends at most Rate
	RejectConnect                       // "reject": the nth connect, made or taken, is rejected
	IgnoreConnect                       // "ignore": or no answer
	FailRegister                        // "register": the nth Alloc or Register fails with ENOMEM
	FailPost                            // "post": PostSend refuses the nth request with ENOMEM
	FailPostRecv                        // "post-recv": PostRecv does
	FailCompletion                      // "completion": the nth send-queue request to finish fails, and its QP too
	FailReceive                         // "receive": the nth receive to finish does
	OverrunCQ                           // "overrun": the send CQ overruns at the PostSend of the nth request
	FailDevice                          // "device": the device fails then
	Lose                                // "lose": the nth UD or UC message is lost
	NotReady                            // "rnr": the nth RC message is answered as if it had found no receive
)

var faultNames = [...]string{
	Cut: "cut", CutByte: "cut-byte", Stall: "stall", StallByte: "stall-byte", Corrupt: "corrupt", Delay: "delay",
	Bandwidth: "bandwidth", RejectConnect: "reject", IgnoreConnect: "ignore", FailRegister: "register",
	FailPost: "post", FailPostRecv: "post-recv", FailCompletion: "completion", FailReceive: "receive",
	OverrunCQ: "overrun", FailDevice: "device", Lose: "lose", NotReady: "rnr",
}

func (k FaultKind) known() bool { return k > 0 && int(k) < len(faultNames) }

func (k FaultKind) String() string {
	if !k.known() {
		return fmt.Sprintf("FaultKind(%d)", uint8(k))
	}
	return faultNames[k]
}

// String gives the fault in the form that [ParseFault] reads.
func (f Fault) String() string {
	switch f.Kind {
	case Delay:
		return fmt.Sprintf("%v:%v", f.Kind, f.Duration)
	case Bandwidth:
		return fmt.Sprintf("%v:%d", f.Kind, f.Rate)
	}
	s := fmt.Sprintf("%v:%d", f.Kind, max(f.At, 1))
	if f.UpTo != 0 {
		s += "-" + strconv.FormatInt(f.UpTo, 10)
	}
	if f.Duration != 0 {
		s += ":" + f.Duration.String()
	}
	return s
}

// ParseFault reads a fault as the --fault flag takes it: a kind's name and then
// At, as in "cut:100", or a range, as in "cut:1-100". A stall or "rnr" may add
// its duration, as in "stall:100:2s". The other two forms are "delay:1ms" and
// "bandwidth:10M". Numbers may end in a binary K, M or G.
func ParseFault(spec string) (Fault, error) {
	name, arg, hasArg := strings.Cut(spec, ":")
	var f Fault
	for k := FaultKind(1); k.known(); k++ {
		if k.String() == name {
			f.Kind = k
		}
	}
	positive := func(text string, n *int64) (ok bool) {
		*n, ok = emulopt.ParseSize(text)
		return ok && *n > 0
	}
	period := func(text string) bool {
		d, err := time.ParseDuration(text)
		f.Duration = d
		return err == nil && d > 0
	}
	var ok bool
	var want string
	switch f.Kind {
	case 0:
		return f, check.Invalid("no fault %q: want one of %s", name, strings.Join(faultNames[1:], ", "))
	case Delay:
		ok, want = period(arg), "a duration, such as delay:1ms"
	case Bandwidth:
		ok, want = positive(arg, &f.Rate), "bytes a second, such as bandwidth:10M"
	default:
		count, duration, timed := strings.Cut(arg, ":")
		at, upTo, ranged := strings.Cut(count, "-")
		ok = !hasArg || positive(at, &f.At) && (!ranged || positive(upTo, &f.UpTo)) && (!timed || period(duration))
		want = fmt.Sprintf("a number from 1 or a range, such as %[1]s:5 or %[1]s:1-100", name)
		if f.lasts() {
			want += ", and perhaps a duration, such as " + name + ":5:2s"
		}
	}
	if !ok {
		return Fault{}, check.Invalid("fault %q: want %s", spec, want)
	}
	return f, f.check()
}

func (f Fault) lasts() bool { return f.Kind == Stall || f.Kind == StallByte || f.Kind == NotReady }

func (f Fault) check() error {
	var problem string
	switch steady := f.Kind == Delay || f.Kind == Bandwidth; {
	case !f.Kind.known():
		problem = "unknown kind"
	case f.At < 0 || f.UpTo != 0 && f.UpTo < max(f.At, 1):
		problem = "a range must run upwards from 1 or more"
	case steady && (f.At != 0 || f.UpTo != 0):
		problem = "it applies throughout, and takes no At"
	case (f.Kind == Bandwidth) != (f.Rate != 0) || f.Rate < 0:
		problem = "bandwidth needs a positive Rate, and no other kind takes one"
	case f.Duration < 0 || f.Duration > 24*time.Hour || f.Kind == Delay && f.Duration == 0:
		problem = "the duration must be positive, and at most 24h"
	case f.Duration != 0 && f.Kind != Delay && !f.lasts():
		problem = "only a delay, a stall or rnr takes a duration"
	default:
		return nil
	}
	return check.Invalid("fault %v: %s", f, problem)
}
