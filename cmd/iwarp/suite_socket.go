package main

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/verbs"
)

// devicesByNumber returns the devices that the test may use if its QPs connect by
// number. It returns none if they use rdma_cm: with -R, or if a device may be iWARP.
func (c *suiteCommand) devicesByNumber(p verbs.Provider) ([]verbs.Device, error) {
	if c.suite.Path.UseCM {
		return nil, nil
	}
	named, err := c.link.findDevice(p)
	devices := []verbs.Device{named}
	if err == nil && named == nil {
		devices, err = p.Devices()
	}
	if err != nil || len(devices) == 0 || slices.ContainsFunc(devices, func(d verbs.Device) bool { return d.Attr().Transport == verbs.IWARP }) {
		return nil, err
	}
	return devices, nil
}

// deviceFor picks the device that has the local address of conn, or else the first
// whose port is active.
func deviceFor(devices []verbs.Device, conn *net.TCPConn) verbs.Device {
	local := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
	active := slices.DeleteFunc(slices.Clone(devices), func(d verbs.Device) bool {
		port, err := d.Port()
		return err != nil || port.State != verbs.PortActive
	})
	if len(active) == 0 {
		return devices[0] // the test says what is wrong with it
	}
	for _, dev := range active {
		if gid, err := dev.GIDFor(local); err == nil && gid.GID.Addr() == local {
			return dev
		}
	}
	return active[0]
}

func (c *suiteCommand) playByNumber(cmd *cobra.Command, devices []verbs.Device, run *suiteRun) error {
	return c.playOnSocket(cmd, run,
		func(s bench.Suite, ctx context.Context, conn *net.TCPConn) ([]bench.Result, error) {
			return s.RunByNumber(ctx, deviceFor(devices, conn), conn)
		},
		func(s bench.Suite, ctx context.Context, conn *net.TCPConn) ([]bench.Result, error) {
			return s.ServeByNumber(ctx, deviceFor(devices, conn), conn)
		})
}

// A socketEnd runs one end of a test that starts from a TCP connection.
type socketEnd func(bench.Suite, context.Context, *net.TCPConn) ([]bench.Result, error)

func (c *suiteCommand) playOnSocket(cmd *cobra.Command, run *suiteRun, clientEnd, serverEnd socketEnd) error {
	client := func(ctx context.Context, address string) error {
		var dialer net.Dialer
		if c.link.bind.IsValid() {
			dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.link.bind, 0))
		}
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if err != nil {
			return explain(sock.Errno(err), address)
		}
		return c.playOn(ctx, conn, run.suite, clientEnd)
	}
	if c.link.host != "" {
		return client(cmd.Context(), c.link.dialAddress())
	}
	ln, err := net.Listen("tcp", c.link.listenAddress())
	if err != nil {
		return explain(sock.Errno(err), c.link.listenAddress())
	}
	defer ln.Close()
	c.link.announce(cmd, ln.Addr())
	server := func(ctx context.Context) error {
		defer context.AfterFunc(ctx, func() { ln.Close() })()
		return c.serve(ctx, cmd, run, func(ctx context.Context, suite bench.Suite) (bool, error) {
			conn, err := ln.Accept()
			if err != nil {
				return false, cmp.Or(context.Cause(ctx), err)
			}
			return true, c.playOn(ctx, conn, suite, serverEnd)
		})
	}
	if !c.link.loopback {
		return server(cmd.Context())
	}
	return bothEnds(cmd.Context(), server, func(ctx context.Context) error { return client(ctx, ln.Addr().String()) })
}

func (c *suiteCommand) playOn(ctx context.Context, conn net.Conn, suite bench.Suite, end socketEnd) error {
	defer conn.Close()
	if err := sock.SetTOS(conn, uint8(c.link.tos)); err != nil {
		return err
	}
	_, err := end(suite, ctx, conn.(*net.TCPConn))
	return err
}
