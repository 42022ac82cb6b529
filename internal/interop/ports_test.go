//go:build linux

package interop

import (
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

// An endpoint that has not connected holds a port of rdma_cm and none of TCP, as
// every endpoint does on RoCE. Among this many, TCP offers some port twice.
func TestDeviceFindsFreePorts(t *testing.T) {
	const endpoints = 600
	rdma, ctx := onDevice.open(t), testContext(t)
	ln, err := rdma.Listen(net.JoinHostPort(deviceAddr(t), "0"), verbs.ListenConfig{})
	require.NoError(t, err)
	held := map[uint16]bool{ln.Addr().Port(): true}
	for range endpoints {
		ep, err := rdma.Resolve(ctx, ln.Addr().String(), verbs.ResolveConfig{})
		require.NoError(t, err)
		held[ep.LocalAddr().Port()] = true
	}
	require.Len(t, held, 1+endpoints)
	require.NotContains(t, held, uint16(0))
}

// rdma_cm gives EADDRNOTAVAIL for a taken port if either address is a wildcard.
func TestDeviceNamesATakenPort(t *testing.T) {
	rdma, ctx, host := onDevice.open(t), testContext(t), deviceAddr(t)
	listen := func(host string, port uint16) (verbs.Listener, error) {
		return rdma.Listen(net.JoinHostPort(host, strconv.Itoa(int(port))), verbs.ListenConfig{})
	}
	peer, err := listen(host, 0)
	require.NoError(t, err)
	for _, holder := range []string{"", host} {
		ln, err := listen(holder, 0)
		require.NoError(t, err)
		port := ln.Addr().Port()
		require.NotZero(t, port)
		for _, second := range []string{"", host} {
			_, err = listen(second, port)
			assert.ErrorIs(t, err, syscall.EADDRINUSE, "Listen on %q beside %q", second, holder)
			source, _ := netip.ParseAddr(second) // the zero Addr is the wildcard
			_, err = rdma.Resolve(ctx, peer.Addr().String(), verbs.ResolveConfig{Source: netip.AddrPortFrom(source, port)})
			assert.ErrorIs(t, err, syscall.EADDRINUSE, "Resolve from %q beside %q", second, holder)
		}
	}

	ln, err := listen("::", 0)
	require.NoError(t, err)
	_, err = listen("", ln.Addr().Port())
	assert.ErrorIs(t, err, syscall.EADDRINUSE, "a listener for every address must not settle for IPv4")

	_, err = listen("203.0.113.1", peer.Addr().Port())
	require.Error(t, err)
	assert.NotErrorIs(t, err, syscall.EADDRINUSE, "the address is not this host's")
}
