package emul_test

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// twoDevices is an emulator on an in-memory network, with a device for each of
// two subnets and a listener that spans them.
type twoDevices struct {
	verbs.Provider
	devs []verbs.Device
	ln   verbs.Listener
}

// The address of each device, and then one that neither has.
var deviceAddrs = []netip.Addr{
	netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("127.0.0.1"),
}

func openTwoDevices(t *testing.T) twoDevices {
	p := openEmulator(t, emul.Config{Network: emultest.NewNetwork(emultest.NetworkConfig{}), Devices: []emul.DeviceConfig{
		{Name: "left", Prefix: netip.MustParsePrefix("198.51.100.0/24")},
		{Name: "right", Prefix: netip.MustParsePrefix("203.0.113.0/24")},
	}})
	devs, err := p.Devices()
	require.NoError(t, err)
	require.Len(t, devs, 2)
	ln, err := p.Listen(":0", verbs.ListenConfig{})
	require.NoError(t, err)
	return twoDevices{p, devs, ln}
}

func (d twoDevices) address(i int) string {
	return netip.AddrPortFrom(deviceAddrs[i], d.ln.Addr().Port()).String()
}

func (d twoDevices) connect(t *testing.T, from, to int) (client, server *verbs.Conn) {
	return dialAndAccept(t, d, d.ln, d.address(to), verbs.ResolveConfig{Source: netip.AddrPortFrom(deviceAddrs[from], 0)})
}

func deviceContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func TestDevicesAreChosenByAddress(t *testing.T) {
	d, ctx := openTwoDevices(t), deviceContext(t)
	for from, name := range []string{"left", "right"} {
		require.Equal(t, name, d.devs[from].Attr().Name)
		for to := range d.devs {
			client, server := d.connect(t, from, to)
			require.True(t, client.Endpoint.Device() == d.devs[from], "the client's device")
			require.True(t, server.Endpoint.Device() == d.devs[to], "the server's device")
			require.NoError(t, client.Send(ctx, []byte(name)))
			msg, err := server.Recv(ctx)
			require.NoError(t, err)
			require.Equal(t, name, string(msg))
		}
		ep, err := d.Resolve(ctx, d.address(from), verbs.ResolveConfig{})
		require.NoError(t, err)
		require.True(t, ep.Device() == d.devs[from], "the device of a route with no source")
	}
}

func TestDevicesRefuseOtherAddresses(t *testing.T) {
	d, ctx := openTwoDevices(t), deviceContext(t)
	_, err := d.Listen("127.0.0.1:0", verbs.ListenConfig{})
	require.ErrorContains(t, err, "127.0.0.1")
	_, err = d.Resolve(ctx, d.address(2), verbs.ResolveConfig{})
	require.ErrorContains(t, err, "127.0.0.1")
	_, err = d.Resolve(ctx, d.address(0), verbs.ResolveConfig{Source: netip.AddrPortFrom(deviceAddrs[0], 0), Device: d.devs[1]})
	require.ErrorContains(t, err, "right")
}

func TestDevicesListenerOfOneRefusesTheOther(t *testing.T) {
	d, ctx := openTwoDevices(t), deviceContext(t)
	var err error
	d.ln, err = d.Listen(":0", verbs.ListenConfig{Device: d.devs[1]})
	require.NoError(t, err)
	_, err = verbs.Dial(ctx, d, d.address(0), verbs.ConnConfig{})
	require.Error(t, err)
	require.NoError(t, ctx.Err(), "the request was left waiting")
	_, server := d.connect(t, 0, 1)
	require.True(t, server.Endpoint.Device() == d.devs[1])
}

func TestDevicesDoNotMix(t *testing.T) {
	d, ctx := openTwoDevices(t), deviceContext(t)
	left, right := d.connect(t, 0, 1)
	srq, err := right.PD.CreateSRQ(verbs.SRQConfig{})
	require.NoError(t, err)
	ep, err := d.Resolve(ctx, d.address(0), verbs.ResolveConfig{})
	require.NoError(t, err)
	_, err = ep.CreateQP(right.PD, verbs.QPConfig{SendCQ: left.SendCQ})
	require.ErrorIs(t, err, verbs.ErrInvalid)
	for _, cfg := range []verbs.QPConfig{
		{SendCQ: right.SendCQ}, {SendCQ: left.SendCQ, RecvCQ: right.RecvCQ}, {SendCQ: left.SendCQ, SRQ: srq},
	} {
		_, err = ep.CreateQP(left.PD, cfg)
		require.ErrorIs(t, err, verbs.ErrInvalid)
	}
	channel, err := d.devs[1].CreateCompChannel()
	require.NoError(t, err)
	_, err = d.devs[0].CreateCQ(verbs.CQConfig{Channel: channel})
	require.ErrorIs(t, err, verbs.ErrInvalid)

	mr, err := right.Alloc(8, 0)
	require.NoError(t, err)
	var failure *verbs.CompletionError
	require.ErrorAs(t, left.Do(ctx, verbs.SendWR{SGL: []verbs.SGE{mr.SGE()}}), &failure)
	require.Equal(t, verbs.StatusLocalProtection, failure.Status)
}

func TestDevicesFailAlone(t *testing.T) {
	d, ctx := openTwoDevices(t), deviceContext(t)
	doomed, _ := d.connect(t, 0, 0)
	client, server := d.connect(t, 1, 1)
	cause := errors.New("unplugged")
	require.NoError(t, emul.Fail(d.devs[0], cause))
	_, err := doomed.Recv(ctx)
	require.ErrorIs(t, err, cause)
	for ev := (verbs.Event{}); ev.Type != verbs.EventDeviceFatal; {
		ev, err = d.devs[0].NextEvent(ctx)
		require.NoError(t, err)
	}

	require.NoError(t, client.Send(ctx, nil))
	_, err = server.Recv(ctx)
	require.NoError(t, err)
	brief, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	_, err = d.devs[1].NextEvent(brief)
	require.ErrorIs(t, err, context.DeadlineExceeded, "an event on the other device")
}
