//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// linger is how long an exit waits for a peer that takes nothing.
var linger = emul.DefaultLinger

// unfinished counts the requests in all send queues.
var unfinished atomic.Int64

// retired is the emulator's Retire hook.
func retired(r emul.Retired) verbs.Status {
	if !r.Recv {
		unfinished.Add(-1)
	}
	return r.Status
}

// awaitSends returns when the send queues are empty, or fails if they stop emptying.
// Closing a QP would send only as much as its socket has room for.
func awaitSends() error {
	var before uint64
	for moved := time.Now(); unfinished.Load() > 0; time.Sleep(time.Millisecond) {
		var progress uint64
		for _, dev := range devices {
			counters, _ := emul.CountersOf(dev.dev) // which fails only for another backend
			progress += counters.Sent.WireBytes + counters.Succeeded
		}
		if progress != before {
			before, moved = progress, time.Now()
		} else if time.Since(moved) > linger {
			return fmt.Errorf("exiting with %d send request(s) unfinished, as nothing has moved for %v", unfinished.Load(), linger)
		}
	}
	return nil
}

// goExit sends what is queued and ends the capture. It fails if data may be lost,
// if strict mode had something to report, or if the capture is incomplete.
//
//export goExit
func goExit() C.int {
	mu.Lock()
	defer mu.Unlock()
	for _, qp := range queuePairs {
		if l := qp.link.Load(); l != nil && l.ep.Err() != nil {
			qp.explain()
			_ = qp.stop() // its peer has gone, so its requests could only time out
		}
	}
	unsent := awaitSends()
	for _, qp := range queuePairs {
		qp.explain()
	}
	exiting.Store(true)
	for addr := range lingering {
		closeLingering(addr)
	}
	for _, dev := range devices {
		if dev.pd != nil {
			_ = dev.pd.pd.Close() // if it is busy, the program's leak is reported
		}
	}
	if err := errors.Join(unsent, provider.Close()); err != nil {
		say("%v", err)
		return C.EIO
	}
	return 0
}
