package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/cmd/internal/backend"
	"github.com/goiwarp/iwarp/verbs"
)

// withProvider runs work on the backend that the flags describe. Closing it can
// fail the run too: strict mode and the capture report then.
func withProvider(cmd *cobra.Command, options *backend.Options, work func(verbs.Provider) error) error {
	if err := options.Check(); err != nil {
		return usageErrorf("%w", err)
	}
	options.Stderr = cmd.ErrOrStderr()
	p, err := options.Open()
	if err != nil {
		return err
	}
	err = work(p)
	return errors.Join(err, p.Close())
}

// newReport starts a report that records a test's settings and the backend's.
func newReport(test string, options *backend.Options, l *link, settings map[string]any) *bench.Report {
	r := bench.NewReport(test, options.Name())
	r.Role, r.Config = l.role(), settings
	for name, value := range options.Settings() {
		r.Config[name] = value
	}
	return r
}

// noteConnection records what a report's connection turned out to be.
func noteConnection(r *bench.Report, device string, info verbs.ConnInfo) {
	r.Device = device
	if info.MPA.Revision != 0 { // either end can turn it on, whatever our flags say
		r.Config["crc_in_use"] = info.MPA.CRC
	}
}

// describeBackend says what a report's backend is, so that nobody takes the
// emulator's figure for an adapter's.
func describeBackend(name string) string {
	return name + " (" + map[string]string{"emul": "software iWARP over TCP", "ibv": "libibverbs", "tcp": "no RDMA"}[name] + ")"
}
