package control

import "github.com/goiwarp/iwarp/verbs"

// A Step is one item of a [Script].
type Step byte

// The steps.
const (
	Barrier   Step = 'B' // one Place, which describes the first QP
	Places    Step = 'P' // a Place for each QP, in order
	Run       Step = '*' // the test itself, on the data connections
	ReportRow Step = 'R' // Report
	SwapRows  Step = 'S' // Swap, of whole results
)

// A Script is the order of steps once the data connections are up.
type Script struct {
	Opening  []Step
	EachSize []Step
	End      []Step
}

// A Shape is what decides the script of a test.
type Shape struct {
	Op                                                    verbs.Opcode
	Latency, AllSizes, Bidirectional, ByTheClock, Endless bool
}

// Script returns the steps that the peer expects.
func (c *Channel) Script(s Shape) Script {
	script := func(opening, each, end string) Script { return Script{[]Step(opening), []Step(each), []Step(end)} }
	send := s.Op == verbs.OpSend || s.Op == verbs.OpSendImm
	switch {
	case !c.Stock:
		return script("P", "B*S", "")
	case s.Endless && send:
		return script("PBPB", "*", "")
	case s.Endless && s.Bidirectional:
		return script("PPB", "*", "")
	case s.Latency && s.Op == verbs.OpWrite:
		return script("BPPB", "*", "")
	case s.Latency && !send:
		return script("BPPB", "*", "B")
	case send && s.Bidirectional && s.AllSizes:
		return script("PBP", "B*RB", "B")
	case send && s.Bidirectional && !s.ByTheClock:
		return script("PBP", "B*R", "B")
	case send && s.AllSizes && !s.Latency:
		return script("PBP", "B*B", "B")
	case send:
		return script("PBP", "B*", "B")
	case s.Bidirectional && s.AllSizes:
		return script("PPB", "B*BR", "B")
	case s.Bidirectional:
		return script("PPB", "B*R", "B")
	}
	return script("PPB", "*", "BRB")
}
