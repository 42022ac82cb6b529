package bench

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/perftest"
	"github.com/goiwarp/iwarp/verbs"
)

// A bounded is a setting with its range.
type bounded struct {
	name      string
	v, lo, hi int
}

func checkBounds(settings []bounded) error {
	for _, f := range settings {
		if f.v < f.lo || f.v > f.hi {
			return fmt.Errorf("%s is %d, but must be from %d to %d", f.name, f.v, f.lo, f.hi)
		}
	}
	return nil
}

func (s Suite) checkRanges() error {
	if err := checkBounds([]bounded{
		{"the size (-s)", s.Size, 0, maxSuiteSize},
		{"the number of iterations (-n)", s.Iterations, 0, math.MaxInt32},
		{"the warm-up (--warmup)", s.Warmup, verbs.None, math.MaxInt32},
		{"the send depth (-t)", s.TxDepth, 0, maxSuiteDepth},
		{"the receive depth (-r)", s.RxDepth, 0, maxSuiteDepth},
		{"the number of QPs (-q)", s.QPs, 0, perftest.MaxQPs},
		{"the signaling interval (-Q)", s.SignalEvery, 0, maxSuiteDepth},
		{"the post list (-l)", s.PostList, 0, maxSuiteDepth},
		{"the inline size (-I)", s.Inline, 0, maxSuiteSize},
		{"the number of outstanding requests (-o)", s.Outstanding, 0, maxSuiteDepth},
		{"the rate (--rate)", s.Rate, 0, 1e9},
	}); err != nil {
		return err
	}
	for _, size := range s.Sizes {
		if size < 1 || size > maxSuiteSize {
			return fmt.Errorf("a size (-s) is %d, but must be from 1 to %d", size, maxSuiteSize)
		}
	}
	if s.Gap < 0 || s.Gap > time.Hour {
		return fmt.Errorf("the gap (--latency_gap) is %v, but must be from 0 to an hour", s.Gap)
	}
	const longest = 365 * 24 * time.Hour
	if s.Duration < 0 || s.Duration > longest || s.Margin < verbs.None {
		return fmt.Errorf("the duration (-D) and margin (-f) are %v and %v, but must be from 0 to a year", s.Duration, s.Margin)
	}
	return nil
}

func (s Suite) checkApplies() error {
	t := s.Test
	stream := !t.Latency() && !t.tcp()
	notAtomic := func(size int) bool { return size != atomicSize }
	for _, f := range []struct {
		name           string
		given, applies bool
	}{
		{"a size (-s) other than 8", s.Size != 0 && s.Size != atomicSize || slices.ContainsFunc(s.Sizes, notAtomic), !t.atomic()},
		{"a sweep of sizes (-a)", s.AllSizes, !t.atomic()},
		{"a send depth (-t)", s.TxDepth > 1, t != TCPLat},
		{"a receive depth (-r)", s.RxDepth > 1, s.receives()},
		{"more than one QP (-q)", s.QPs > 1, stream},
		{"traffic in both directions (-b)", s.Bidirectional, stream},
		{"completion moderation (-Q)", s.SignalEvery > 1, stream},
		{"a post list (-l)", s.PostList > 1, stream},
		{"inline data (-I)", s.Inline > 0, t.sends() || t.writes()},
		{"a limit on outstanding Reads (-o)", s.Outstanding > 0, t.fetches()},
		{"a shared receive queue (--use-srq)", s.SRQ, t.sends()},
		{"an atomic type (-A)", s.CmpSwap, t.atomic()},
		{"pacing (--rate)", s.Rate > 0, t.Latency()},
		{"a list of samples (-U, -H)", s.KeepSamples, t.Latency()},
		{"sleeping on events (-e)", s.Events, t != WriteLat || s.WriteImm},
		{"a run without end (--run_infinitely)", s.Endless, !t.Latency()},
		{"a limit on the rate (--rate_limit)", s.RateLimit != RateLimit{}, !t.Latency()},
		{"a gap (--latency_gap)", s.Gap > 0, t.Latency()},
		{"reversing the traffic (--reversed)", s.Reversed, !t.tcp()},
		{"immediate data (--write_with_imm)", s.WriteImm, t.writes()},
		{"immediate data (--send_with_imm)", s.SendImm, t.sends()},
		{"an unreliable connection (-c UC)", s.Path.qpType() == verbs.UC, t.sends() || t.writes()},
		{"a datagram QP (-c UD)", s.Path.qpType() == verbs.UD, t.sends()},
	} {
		if f.given && !f.applies {
			return fmt.Errorf("%s does not apply to %s", f.name, t)
		}
	}
	timed := s.Duration > 0 || s.Endless
	for _, f := range []struct {
		names string
		clash bool
	}{
		{"a size (-s) and a sweep of sizes (-a)", (s.Size > 0 || len(s.Sizes) > 0) && s.AllSizes},
		{"one size and a list of sizes (-s)", s.Size > 0 && len(s.Sizes) > 0},
		{"a run without end (--run_infinitely) and several sizes (-a, -s)", s.Endless && (s.AllSizes || len(s.Sizes) > 1)},
		{"a run without end (--run_infinitely) and a margin (-f)", s.Endless && s.Margin > 0},
		{"pacing (--rate) and a gap (--latency_gap)", s.Rate > 0 && s.Gap > 0},
		{"checking payloads (--verify) and immediate data (--write_with_imm)", s.Verify && s.WriteImm},
		{"reading Writes back (--verify) and an unreliable connection (-c UC)", s.Verify && t == WriteBW && s.Path.qpType() == verbs.UC},
		{"a duration (-D) and a number of iterations (-n)", timed && s.Iterations > 0},
		{"a duration (-D) and a number of warm-up iterations (--warmup)", timed && s.Warmup > 0},
		{"a duration (-D) and a list of samples (-U, -H)", timed && s.KeepSamples},
		{"checking payloads (--verify) and completion moderation (-Q)", s.Verify && s.SignalEvery > 1},
	} {
		if f.clash {
			return fmt.Errorf("%s do not go together", f.names)
		}
	}
	if s.Margin > 0 && !timed {
		return errors.New("a margin (-f) needs a duration (-D)")
	}
	return nil
}

func (l RateLimit) check() error {
	switch rate := l.BytesPerSecond + l.MessagesPerSecond; {
	case !(l.BytesPerSecond >= 0 && l.MessagesPerSecond >= 0 && rate <= maxFigure):
		return fmt.Errorf("the limit on the rate (--rate_limit) must be from 0 to %g a second", maxFigure)
	case l.BytesPerSecond > 0 && l.MessagesPerSecond > 0:
		return errors.New("the limit on the rate (--rate_limit) is in bytes or in messages, not both")
	case l.Burst < 0 || l.Burst > maxSuiteDepth:
		return fmt.Errorf("the burst (--burst_size) is %d, but must be from 0 to %d", l.Burst, maxSuiteDepth)
	case l.Burst > 0 && rate == 0:
		return errors.New("a burst (--burst_size) needs a limit on the rate (--rate_limit)")
	}
	return nil
}
