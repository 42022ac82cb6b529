// Command iwarp measures, tests and inspects RDMA connections, on the built-in
// iWARP emulator or, when built with -tags ibverbs, on real adapters.
//
// Run "iwarp help" for its commands. It exits with status 0 on success, 1 when
// a run fails, 2 for a bad command line, 3 when "iwarp compare" finds a
// regression and 4 when it is given unlike runs, and 130 when it is interrupted
// with nothing to report.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for an orderly end, and a second one kills.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
