package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An arena is where a server and its client run.
type arena struct {
	iwarp   string
	dir     string // of the C library
	built   bool   // the library is there
	time    time.Duration
	address string // the server's
	// The commands of each end start with these words, which may change its namespace.
	server, client []string
	holders        []func()
}

// output runs a command to its end, and returns its stdout.
func output(ctx context.Context, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(args, " "), err, &stderr, &stdout)
	}
	return stdout.String(), nil
}

func (a *arena) buildLibrary(ctx context.Context) (err error) {
	if !a.built {
		_, err = output(ctx, a.iwarp, "exec", "--libdir", a.dir, "--build")
		a.built = err == nil
	}
	return err
}

// pair runs a server and then its client, and returns the client's stdout. In the
// arguments, {addr} and {port} stand for where the server listens.
func (a *arena) pair(ctx context.Context, server, client []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute+10*a.time)
	defer cancel()
	port, err := freePort()
	if err != nil {
		return "", err
	}
	expand := func(prefix, args []string) []string {
		words, r := slices.Clone(prefix), strings.NewReplacer("{addr}", a.address, "{port}", strconv.Itoa(port))
		for _, arg := range args {
			words = append(words, r.Replace(arg))
		}
		return words
	}
	server = expand(a.server, server)
	var said bytes.Buffer
	cmd := exec.CommandContext(ctx, server[0], server[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &said, &said, time.Second
	if err := cmd.Start(); err != nil {
		return "", err
	}
	gone := make(chan struct{})
	go func() {
		_ = cmd.Wait() // some servers never end by themselves, and the client's status tells
		close(gone)
	}()
	var out string
	if err = awaitListener(cmd.Process.Pid, port, gone); err == nil {
		out, err = output(ctx, expand(a.client, client)...)
	}
	cancel()
	<-gone
	if err != nil {
		return "", fmt.Errorf("%w\nthe server, %s, said:\n%s", err, strings.Join(server, " "), &said)
	}
	return out, nil
}

// freePort is for the tools that cannot pick their own.
func freePort() (int, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer ln.Close()
	return ln.Addr().(*net.TCPAddr).Port, nil
}

// awaitListener does not connect, since that would use up most of these servers.
func awaitListener(pid, port int, gone <-chan struct{}) error {
	// An adapter's listener is not a socket, and shows nowhere in /proc.
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); {
		for _, table := range []string{"tcp", "tcp6"} {
			text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, table))
			for line := range strings.Lines(string(text)) {
				const listening = "0A"
				if f := strings.Fields(line); len(f) > 3 && f[3] == listening && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) {
					return nil
				}
			}
		}
		select {
		case <-gone:
			return errors.New("the server ended before it listened")
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// useDevice puts both ends on a local address of an RDMA device.
func (a *arena) useDevice(address string) error {
	addr, err := netip.ParseAddr(address)
	if err != nil {
		return errors.New("set RDMA_ADDR to the local address of an RDMA device, or use -mode lab")
	}
	local, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(local, func(a net.Addr) bool {
		ip, ok := a.(*net.IPNet)
		return ok && ip.IP.Equal(addr.AsSlice())
	}) {
		return fmt.Errorf("RDMA_ADDR is %v, which is not an address of this machine", addr)
	}
	a.address = address
	return nil
}

// useNamespaces puts each end in a new network namespace, with nothing in them but
// a veth pair. They belong to a new user namespace, so this needs no root.
func (a *arena) useNamespaces(ctx context.Context) error {
	enter := func(pid string) []string {
		return []string{"nsenter", "--target", pid, "--user", "--net", "--preserve-credentials"}
	}
	clientPID, err := a.hold(ctx, "unshare", "--map-root-user", "--net")
	if err != nil {
		return err
	}
	a.client = enter(clientPID)
	serverPID, err := a.hold(ctx, append(enter(clientPID), "unshare", "--net")...)
	if err != nil {
		return err
	}
	a.server, a.address = enter(serverPID), "10.0.0.2"
	for _, step := range []struct {
		end  []string
		args string
	}{
		{a.client, "link add near mtu 1500 type veth peer name far mtu 1500 netns " + serverPID},
		{a.client, "address add 10.0.0.1/24 dev near"},
		{a.server, "address add 10.0.0.2/24 dev far"},
		{a.client, "link set near up"},
		{a.server, "link set far up"},
	} {
		if _, err := output(ctx, slices.Concat(step.end, strings.Fields("ip "+step.args))...); err != nil {
			return err
		}
	}
	return nil
}

// hold runs a command that makes namespaces, and keeps them until close, or until
// this program dies. It returns the process to find them by.
func (a *arena) hold(ctx context.Context, args ...string) (pid string, err error) {
	cmd := exec.CommandContext(ctx, args[0], append(args[1:], "sh", "-c", "echo && exec cat")...)
	cmd.Stderr = os.Stderr
	var stdin io.Closer
	var stdout io.Reader
	if stdin, err = cmd.StdinPipe(); err == nil {
		if stdout, err = cmd.StdoutPipe(); err == nil {
			err = cmd.Start()
		}
	}
	if err != nil {
		return "", err
	}
	a.holders = append(a.holders, func() {
		stdin.Close()
		_ = cmd.Wait() // its work is done
	})
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		return "", fmt.Errorf("%s made no namespace", strings.Join(args, " "))
	}
	return strconv.Itoa(cmd.Process.Pid), nil
}

func (a *arena) close() {
	for _, release := range a.holders {
		release()
	}
}
