package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs/stream"
)

// connCommand, as the first argument, makes this program one end of a contender:
//
//	shootout conn-end stream|tcp WORK ADDRESS          the server
//	shootout conn-end stream|tcp WORK ADDRESS TIME     the client
//
// The same code runs over package stream and over Go's TCP.
const connCommand = "conn-end"

// A connWork is what the two ends do.
type connWork string

const (
	workTrip connWork = "round-trip" // the server echoes tripSize bytes
	workBulk connWork = "bulk"       // the server discards
	workIdle connWork = "idle"       // idleConns connections echo some traffic, and then rest
)

const (
	tripSize  = 64
	bulkSize  = 64 << 10
	idleConns = 1000
)

// A connResult is what the client prints.
type connResult struct {
	Median, Bandwidth, Allocs, Memory float64
}

func connContender(transport string, work connWork) *contender {
	return &contender{name: fmt.Sprintf("%s net.Conn, %s", transport, work), run: func(ctx context.Context, a *arena) (sample, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		server := []string{self, connCommand, transport, string(work), "{addr}:{port}"}
		out, err := a.pair(ctx, server, append(slices.Clip(server), a.time.String()))
		if err != nil {
			return nil, err
		}
		var r connResult
		if err := json.Unmarshal([]byte(out), &r); err != nil {
			return nil, fmt.Errorf("no result in its output:\n%s", out)
		}
		return sample{median: r.Median, bandwidth: r.Bandwidth, allocs: r.Allocs, memory: r.Memory}, nil
	}}
}

func runConn(out io.Writer, args []string) error {
	if len(args) < 3 || len(args) > 4 || args[0] != "stream" && args[0] != "tcp" {
		return fmt.Errorf("usage: %s stream|tcp WORK ADDRESS [TIME]", connCommand)
	}
	work, address := connWork(args[1]), args[2]
	measure := map[connWork]func(func() (net.Conn, error), time.Duration) (connResult, error){
		workTrip: measureTrips, workBulk: measureBulk, workIdle: measureIdle,
	}[work]
	if measure == nil {
		return fmt.Errorf("the work is %q, but must be %s, %s or %s", work, workTrip, workBulk, workIdle)
	}
	listen := func() (net.Listener, error) { return net.Listen("tcp", address) }
	dial := new(net.Dialer).DialContext
	if args[0] == "stream" {
		rdma, err := emul.Open(emul.Config{})
		if err != nil {
			return err
		}
		defer rdma.Close()
		listen = func() (net.Listener, error) { return stream.Listen(rdma, address, stream.Config{}) }
		dial = stream.Dialer{Provider: rdma}.DialContext
	}
	if len(args) == 3 {
		ln, err := listen()
		if err != nil {
			return err
		}
		return serveConns(ln, work)
	}
	d, err := time.ParseDuration(args[3])
	if err != nil {
		return err
	}
	r, err := measure(func() (net.Conn, error) { return dial(context.Background(), "tcp", address) }, d)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(r)
}

// serveConns runs until it is killed. A failure shows at the client.
func serveConns(ln net.Listener, work connWork) error {
	for {
		c, err := ln.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer c.Close()
			// Not io.Copy, which would let TCP splice.
			for buf := make([]byte, bulkSize); ; {
				n, err := c.Read(buf)
				if err == nil && work != workBulk {
					_, err = c.Write(buf[:n])
				}
				if err != nil {
					return
				}
			}
		}()
	}
}

func echo(c net.Conn, buf []byte) error {
	_, err := c.Write(buf)
	if err == nil {
		_, err = io.ReadFull(c, buf)
	}
	return err
}

// repeat calls step for d, after a warm-up. It returns the calls, the time that
// they took, and the process's allocations meanwhile.
func repeat(d time.Duration, step func(measured bool) error) (calls float64, took time.Duration, mallocs float64, err error) {
	for began := time.Now(); err == nil && time.Since(began) < margin; {
		err = step(false)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for began := time.Now(); err == nil && took < d; took = time.Since(began) {
		err = step(true)
		calls++
	}
	runtime.ReadMemStats(&after)
	return calls, took, float64(after.Mallocs - before.Mallocs), err
}

// measureTrips gives half a round trip, as the other rows do.
func measureTrips(dial func() (net.Conn, error), d time.Duration) (connResult, error) {
	c, err := dial()
	if err != nil {
		return connResult{}, err
	}
	defer c.Close()
	buf, trips := make([]byte, tripSize), make([]time.Duration, 0, d/time.Microsecond)
	calls, _, mallocs, err := repeat(d, func(measured bool) error {
		began := time.Now()
		err := echo(c, buf)
		if measured {
			trips = append(trips, time.Since(began))
		}
		return err
	})
	if err != nil || calls == 0 {
		return connResult{}, errors.Join(err, errNoFigure)
	}
	slices.Sort(trips)
	return connResult{Median: trips[len(trips)/2].Seconds() * 1e6 / 2, Allocs: mallocs / (2 * calls)}, nil
}

// measureBulk starts and stops with the buffers on the way equally full.
func measureBulk(dial func() (net.Conn, error), d time.Duration) (connResult, error) {
	c, err := dial()
	if err != nil {
		return connResult{}, err
	}
	defer c.Close()
	buf := make([]byte, bulkSize)
	calls, took, mallocs, err := repeat(d, func(bool) error {
		_, err := c.Write(buf)
		return err
	})
	if err != nil || calls == 0 {
		return connResult{}, errors.Join(err, errNoFigure)
	}
	return connResult{Bandwidth: calls * bulkSize / took.Seconds(), Allocs: mallocs / calls}, nil
}

func measureIdle(dial func() (net.Conn, error), _ time.Duration) (connResult, error) {
	before, err := resident()
	buf := make([]byte, bulkSize)
	for i := 0; i < idleConns && err == nil; i++ {
		var c net.Conn
		if c, err = dial(); err != nil {
			break
		}
		defer c.Close()
		// Enough to touch every page of the buffers.
		for n := 0; n < stream.DefaultWindow && err == nil; n += len(buf) {
			err = echo(c, buf)
		}
	}
	if err != nil {
		return connResult{}, err
	}
	after, err := resident()
	return connResult{Memory: (after - before) / idleConns}, err
}

// resident is the process's memory without its garbage, and without the kernel's sockets.
func resident() (bytes float64, err error) {
	debug.FreeOSMemory()
	text, err := os.ReadFile("/proc/self/statm")
	var size, pages float64
	if err == nil {
		_, err = fmt.Sscan(string(text), &size, &pages)
	}
	return pages * float64(os.Getpagesize()), err
}
