//go:build libiwarp && linux

// Command libiwarp is the engine of the C library that stands in for libibverbs
// and librdmacm. "iwarp exec --build" builds it, with -buildmode=c-shared.
//
// A program preloads only the C half, in front/, which loads this half at the
// first call. So a shell that inherits LD_PRELOAD starts no Go runtime, and a
// program may fork before it uses RDMA. The C half does all the waiting; calls.h
// lists what it calls here.
package main

/*
#cgo LDFLAGS: -Wl,--wrap=pthread_create
#include "calls.h"
*/
import "C"

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/cmd/internal/backend"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/verbs"
)

// refusedWait covers perftest, whose client makes its second connection before
// its server listens again, and crashes if it is refused.
const refusedWait = 500 * time.Millisecond

var (
	provider        verbs.Provider
	contextTemplate *C.struct_verbs_context
)

func main() {}

// goStart opens the emulator. Later calls do nothing, and serve to introduce a
// thread to the runtime.
//
//export goStart
func goStart(template *C.struct_verbs_context) C.int {
	if provider != nil {
		return 0
	}
	contextTemplate = template
	sock.MarkWith(markSocket)
	if err := open(); err != nil {
		say("%v", err)
		return C.EINVAL
	}
	return 0
}

func open() (err error) {
	options := &backend.Options{Stderr: reports{}, Base: emul.Config{
		RefusedWait: refusedWait,
		Hooks:       []emul.Hooks{{Notified: notified, Event: asyncEvent, Retire: retired}},
	}}
	flags := pflag.NewFlagSet("libiwarp", pflag.ContinueOnError)
	options.AddFlags(flags)
	err = flags.Set("backend", "emul")
	if path := os.Getenv("IWARP_PCAP"); path != "" && !claim(path) {
		ext := filepath.Ext(path)
		err = errors.Join(err, flags.Set("pcap", strings.TrimSuffix(path, ext)+"."+strconv.Itoa(os.Getpid())+ext))
	}
	if err != nil {
		return err
	}
	if provider, err = options.Open(); err != nil {
		return err
	}
	for name, d := range map[string]*time.Duration{"refused-wait": &listenerLinger, "linger": &linger} {
		if text, ok := options.Settings()[name]; ok {
			if *d, err = time.ParseDuration(text); err != nil {
				return err
			}
		}
	}
	return listDevices()
}

// reports is stderr, less the places that strict mode names: it can see only
// this library's, and not the C program's.
type reports struct{}

const goLine = `\S+\.(?:go|s):\d+`

var site = regexp.MustCompile(`, posted at ` + goLine + `| \(created at ` + goLine + `\)| at ` + goLine)

func (reports) Write(line []byte) (int, error) {
	_, err := os.Stderr.Write(site.ReplaceAll(line, nil))
	return len(line), err
}

// claim reports whether no other process is recording to path, and keeps it so:
// the variable is inherited, and two writers would ruin the file.
func claim(path string) bool {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return true // opening the capture says what is wrong
	}
	return !errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}
