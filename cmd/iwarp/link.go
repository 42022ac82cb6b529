package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/verbs"
)

// link says which end of a benchmark this process is, and where the other is.
type link struct {
	loopback   bool
	port       int
	bind       netip.Addr
	device     string
	devicePort int
	tos        int
	host       string // empty for a server, and with loopback
	listenHost string // if set, a server listens here and not on bind
}

// addFlags adds --port, --bind and --loopback, and the optional host argument.
func (l *link) addFlags(cmd *cobra.Command, defaultPort int) {
	fs := cmd.Flags()
	l.port = defaultPort
	intFlag(fs, &l.port, "port", "p", 0, 65535, "port to listen on or connect to; 0 picks a free one and prints it")
	l.addBindFlag(cmd, "bind", "", "local IP `address` to listen on or connect from")
	fs.BoolVar(&l.loopback, "loopback", false, "run both ends in this process, on 127.0.0.1 or the --bind address")
	cmd.Args = argCount(0, 1, "at most one host")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
}

func (l *link) addBindFlag(cmd *cobra.Command, name, short, usage string) {
	cmd.Flags().FuncP(name, short, usage, func(text string) (err error) {
		if l.bind, err = netip.ParseAddr(unbracket(text)); err != nil {
			return errors.New("it must be an IP address of this host, with no port")
		}
		return nil
	})
}

// addDeviceFlags adds -d and -i, under perftest's long names.
func (l *link) addDeviceFlags(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&l.device, "ib-dev", "d", "", "use this `device` only (default: the one that has the address)")
	intFlag(cmd.Flags(), &l.devicePort, "ib-port", "i", 1, 255, "use this port of the device")
}

// setHost takes the command's arguments. Call it before the methods below.
func (l *link) setHost(cmd *cobra.Command, args []string) error {
	if l.loopback && !cmd.Flags().Changed("port") {
		l.port = 0
	}
	if len(args) == 0 {
		return nil
	}
	l.host = unbracket(args[0])
	_, _, split := net.SplitHostPort(args[0])
	switch {
	case l.loopback:
		return usageErrorf("--loopback runs both ends here, so it takes no host")
	case l.host == "":
		return usageErrorf("the host is empty; leave it out to run a server")
	case split == nil:
		return usageErrorf("the host %q has a port; give that with --port", args[0])
	case l.port == 0:
		return usageErrorf("a client's --port must be from 1 to 65535")
	}
	return nil
}

// preferIPv6 chooses IPv6 wherever the command line gives no address.
func (l *link) preferIPv6(ctx context.Context) error {
	if l.loopback && !l.bind.IsValid() {
		l.bind = netip.IPv6Loopback()
	}
	if _, err := netip.ParseAddr(l.host); err == nil || l.host == "" {
		return nil
	}
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip6", l.host)
	if err != nil {
		return fmt.Errorf("--ipv6-addr needs an IPv6 address of %q: %w", l.host, err)
	}
	l.host = found[0].String()
	return nil
}

func unbracket(host string) string {
	if inner, ok := strings.CutPrefix(host, "["); ok && strings.HasSuffix(inner, "]") {
		return strings.TrimSuffix(inner, "]")
	}
	return host
}

// role is "client", "server" or "loopback", for bench.Report.Role.
func (l *link) role() string {
	switch {
	case l.loopback:
		return "loopback"
	case l.host != "":
		return "client"
	}
	return "server"
}

func (l *link) listenAddress() string {
	host := ""
	switch {
	case l.listenHost != "":
		host = l.listenHost
	case l.bind.IsValid() && (!l.loopback || !l.bind.IsUnspecified()):
		host = l.bind.String()
	case l.loopback:
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, strconv.Itoa(l.port))
}

func (l *link) dialAddress() string { return net.JoinHostPort(l.host, strconv.Itoa(l.port)) }

// announce tells where a server listens. It uses stderr, which leaves stdout to
// the results.
func (l *link) announce(cmd *cobra.Command, addr fmt.Stringer) {
	if !l.loopback {
		fmt.Fprintf(cmd.ErrOrStderr(), "listening on %v\n", addr)
	}
}

// findDevice returns the device that -d and -i name, or nil for any.
func (l *link) findDevice(p verbs.Provider) (verbs.Device, error) {
	if l.device == "" && l.devicePort == 0 {
		return nil, nil
	}
	devices, err := p.Devices()
	if err != nil {
		return nil, err
	}
	have := []string{}
	for _, dev := range devices {
		attr := dev.Attr()
		if (l.device == "" || l.device == attr.Name) && attr.Port == max(l.devicePort, 1) {
			return dev, nil
		}
		have = append(have, fmt.Sprintf("%s port %d", attr.Name, attr.Port))
	}
	want := fmt.Sprintf("-i %d", max(l.devicePort, 1))
	if l.device != "" {
		want = fmt.Sprintf("-d %q %s", l.device, want)
	}
	return nil, fmt.Errorf("no device matches %s; the %s backend has [%s]", want, p.Name(), strings.Join(have, ", "))
}

// run plays the end that the flags ask for, or both.
func (l *link) run(cmd *cobra.Command, p verbs.Provider,
	server func(ctx context.Context, ln verbs.Listener) error,
	client func(ctx context.Context, address string, route verbs.ResolveConfig) error,
) error {
	dev, err := l.findDevice(p)
	if err != nil {
		return err
	}
	route := verbs.ResolveConfig{Device: dev, TOS: uint8(l.tos)}
	if l.host != "" {
		if l.bind.IsValid() {
			route.Source = netip.AddrPortFrom(l.bind, 0)
		}
		return explain(client(cmd.Context(), l.dialAddress(), route), l.dialAddress())
	}
	ln, err := p.Listen(l.listenAddress(), verbs.ListenConfig{Device: dev, TOS: uint8(l.tos)})
	if err != nil && l.loopback && !l.bind.IsValid() && p.Name() == "ibv" {
		return fmt.Errorf("give --loopback the device's address with --bind, or use --backend emul (%w)", err)
	} else if err != nil {
		return explain(err, l.listenAddress())
	}
	defer ln.Close()
	l.announce(cmd, ln.Addr())
	if !l.loopback {
		return server(cmd.Context(), ln)
	}
	return bothEnds(cmd.Context(),
		func(ctx context.Context) error { return server(ctx, ln) },
		func(ctx context.Context) error { return client(ctx, ln.Addr().String(), route) })
}

// bothEnds runs a server and its client, and returns the first failure, which
// also stops the other end. The end of ctx reaches only the client, so that the
// server sees it leave in good order.
func bothEnds(ctx context.Context, server, client func(context.Context) error) error {
	clientCtx, stopClient := context.WithCancel(ctx)
	defer stopClient()
	serverCtx, stopServer := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServer()
	served, ran := make(chan error, 1), make(chan error, 1)
	go func() { served <- server(serverCtx) }()
	go func() { ran <- client(clientCtx) }()
	select {
	case err := <-served:
		if err == nil {
			return <-ran
		}
		stopClient()
		// A server that only saw its client go knows less of the cause.
		if cause := <-ran; ctx.Err() != nil || cause != nil && peerGone(err) && !errors.Is(cause, context.Canceled) {
			return cause
		}
		return err
	case err := <-ran:
		if err == nil && ctx.Err() == nil {
			return <-served
		}
		stopServer()
		if cause := <-served; cause != nil && peerGone(err) && !errors.Is(cause, context.Canceled) {
			return cause
		}
		return err
	}
}

func peerGone(err error) bool {
	return errors.Is(err, verbs.ErrDisconnected) || errors.Is(err, verbs.ErrConnectionLost)
}
