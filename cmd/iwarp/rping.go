package main

import (
	"context"
	"fmt"
	"math"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/cmd/internal/backend"
	"github.com/goiwarp/iwarp/verbs"
)

func init() { register(newRPingCommand) }

type rpingCommand struct {
	cfg                     bench.RPingConfig
	server, client, verbose bool
	address                 string
	debug, ownQP            bool // stock rping's, to refuse them by name
	link                    link
	backend                 backend.Options
}

func newRPingCommand() *cobra.Command {
	c := &rpingCommand{cfg: bench.RPingConfig{Size: bench.DefaultRPingSize}}
	cmd := &cobra.Command{
		Use:     "rping (-s | -c -a HOST | --loopback) [flags]",
		GroupID: groupTools,
		Short:   "Check that Send, Read and Write work, as librdmacm's rping does",
		Long: `In each round the server RDMA Reads a buffer of the client's, and RDMA Writes it back to
another. The other end may be librdmacm's rping. Success is silent.`,
		Example: `  iwarp rping --loopback -C 3 -v -V
  iwarp rping -s -a 127.0.0.1               # the server
  iwarp rping -c -a 127.0.0.1 -C 3 -v -V    # its client`,
		RunE: c.run,
	}
	c.link.addFlags(cmd, 7174)
	cmd.Args = cobra.NoArgs
	fs := cmd.Flags()
	fs.Lookup("bind").Usage += "; also -I"
	c.link.addBindFlag(cmd, "source", "I", "")
	fs.BoolVarP(&c.server, "server", "s", false, "be the server")
	fs.BoolVarP(&c.client, "client", "c", false, "be the client")
	fs.StringVarP(&c.address, "address", "a", "", "the `host` to connect to, or the address to listen on")
	intFlag(fs, &c.cfg.Count, "count", "C", 0, math.MaxInt32, "rounds that a client runs; 0 is until interrupted")
	sizeFlag(fs, &c.cfg.Size, "size", "S", bench.MinRPingSize, bench.MaxRPingSize, "size of a ping; a server takes no more")
	fs.BoolVarP(&c.verbose, "verbose", "v", false, "print the data of each round")
	fs.BoolVarP(&c.cfg.Validate, "validate", "V", false, "make the client compare what comes back")
	fs.BoolVarP(&c.cfg.Persistent, "persistent", "P", false, "serve clients concurrently until interrupted")
	fs.BoolVarP(&c.debug, "debug", "d", false, "")
	fs.BoolVarP(&c.ownQP, "own-qp", "q", false, "")
	for _, name := range []string{"source", "debug", "own-qp"} {
		fs.Lookup(name).Hidden = true
	}
	c.backend.AddFlags(fs)
	return cmd
}

func (c *rpingCommand) settle(cmd *cobra.Command) error {
	var host []string
	switch {
	case c.debug:
		return usageErrorf("rping's -d does not apply here: for a trace, use --log debug")
	case c.ownQP:
		return usageErrorf("rping's -q does not apply here: the connection always sets up its QP")
	case c.server && c.client || c.link.loopback == (c.server || c.client):
		return usageErrorf("give one of -s, -c and --loopback")
	case c.cfg.Persistent && !c.server:
		return usageErrorf("-P is for a server")
	case c.client && c.address == "":
		return usageErrorf("a client needs the server's address in -a")
	case c.client:
		host = []string{c.address}
	default:
		c.link.listenHost = unbracket(c.address)
	}
	return c.link.setHost(cmd, host)
}

func (c *rpingCommand) run(cmd *cobra.Command, _ []string) error {
	if err := c.settle(cmd); err != nil {
		return err
	}
	server, client := c.cfg, c.cfg
	server.OnLeave = func(from netip.AddrPort, _ int, err error) {
		if err != nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s: client %v: %v\n", cmd.CommandPath(), from, err)
		}
	}
	show := func(label string) func([]byte) {
		return func(data []byte) { fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", label, printable(string(data))) }
	}
	if c.verbose {
		client.OnPing = show("ping data")
	}
	if c.verbose && c.server {
		server.OnPing = show("server ping data")
	}
	return withProvider(cmd, &c.backend, func(p verbs.Provider) error {
		return c.link.run(cmd, p,
			func(ctx context.Context, ln verbs.Listener) error {
				_, err := bench.ServeRPing(ctx, ln, server)
				return err
			},
			func(ctx context.Context, address string, route verbs.ResolveConfig) error {
				_, err := bench.RPing(ctx, p, address, route, client)
				return err
			})
	})
}
