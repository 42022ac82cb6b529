package main

import (
	"cmp"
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
func noteConnection(r *bench.Report, device verbs.DeviceAttr, info verbs.ConnInfo) {
	r.Device = device.Name
	if device.Transport == verbs.IWARP {
		delete(r.Config, "fabric") // it goes unsaid, whether or not a flag asked for it
	} else if onFabric(device) {
		r.Config["fabric"] = map[verbs.Transport]string{verbs.RoCE: "roce", verbs.InfiniBand: "ib"}[device.Transport]
	}
	if info.MPA.Revision != 0 { // either end can turn it on, whatever our flags say
		r.Config["crc_in_use"] = info.MPA.CRC
	}
}

func onFabric(device verbs.DeviceAttr) bool {
	return device.Transport == verbs.RoCE || device.Transport == verbs.InfiniBand
}

// describeBackend says what a report's backend is, so that nobody takes the
// emulator's figure for an adapter's.
func describeBackend(r *bench.Report) string {
	emulated := cmp.Or(map[any]string{"roce": "emulated RoCE", "ib": "emulated InfiniBand"}[r.Config["fabric"]], "software iWARP")
	return r.Backend + " (" + map[string]string{"emul": emulated + " over TCP", "ibv": "libibverbs", "tcp": "no RDMA"}[r.Backend] + ")"
}
