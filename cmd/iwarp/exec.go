package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/cmd/internal/backend"
)

func init() { register(newExecCommand) }

// execOptions is the command line of "iwarp exec".
type execOptions struct {
	backend      backend.Options
	build        bool
	arch         string
	libDir       string
	loopbackOnly bool
	noLoopback   bool
}

func newExecCommand() *cobra.Command {
	var o execOptions
	cmd := &cobra.Command{
		Use:     "exec [flags] [--] PROGRAM [ARG...]",
		GroupID: groupTools,
		Short:   "Run an unmodified libibverbs program on the emulator",
		Long: `Run a program that uses libibverbs and librdmacm on the emulator, with no adapter,
kernel module or root. The program takes this process's place, so it gets the signals
and gives the exit status. Linux only.

It needs a C library, which the release archives hold. Otherwise the first use builds it
from source that this command carries. That takes Go, a C compiler, and the headers of
libibverbs and librdmacm.`,
		Example: `  iwarp exec -- rping -s -a 127.0.0.1 &
  iwarp exec -- rping -c -a 127.0.0.1 -C 10 -v`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && !o.build {
				return usageErrorf("name a program to run, or give --build")
			}
			if o.arch != "" && (!o.build || o.libDir == "" || len(args) > 0) {
				return usageErrorf("--arch goes with --build and --libdir, and no program")
			}
			if o.loopbackOnly && o.noLoopback {
				return usageErrorf("--loopback-only and --no-loopback contradict each other")
			}
			if o.backend.Name() != "emul" {
				return usageErrorf("exec is for the emulator; a program uses real devices by itself")
			}
			if err := o.backend.Check(); err != nil {
				return usageErrorf("%w", err)
			}
			o.libDir = cmp.Or(o.libDir, os.Getenv("IWARP_LIBDIR"))
			return o.run(cmd, args)
		},
	}
	fs := cmd.Flags()
	fs.SetInterspersed(false) // what follows the program is the program's
	fs.BoolVar(&o.build, "build", false, "build the C library first; with no program, print the path to preload")
	fs.StringVar(&o.arch, "arch", "", "with --build, the `GOARCH` that $CC compiles for (default: this command's)")
	fs.StringVar(&o.libDir, "libdir", "", "`folder` of the C library (default: beside this command, or in the user's cache)")
	fs.BoolVar(&o.loopbackOnly, "loopback-only", false, "show loopback as the only network interface, for libfabric, which skips it")
	fs.BoolVar(&o.noLoopback, "no-loopback", false, "tie no device to loopback, for a libfabric server with clients on other hosts")
	o.backend.AddFlags(fs)
	choice := fs.Lookup("backend")
	choice.Hidden = true
	_ = choice.Value.Set("emul") // whatever the build's default; it takes any text
	return cmd
}
