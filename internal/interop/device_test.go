//go:build linux

package interop

import (
	"encoding/json"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/verbs"
)

// These are what the cgo backend promises beyond the contract.

func TestDeviceDescribesItself(t *testing.T) {
	c, _ := connect(t, onDevice, onDevice, verbs.ConnConfig{})
	attr := c.Endpoint.Device().Attr()
	switch {
	case labHas("siw"):
		require.Equal(t, verbs.IWARP, attr.Transport)
		require.Equal(t, verbs.FeatureSRQ, attr.Features)
		require.Equal(t, 80, attr.Limits.MaxInline)
	case labHas("rxe"):
		require.Equal(t, verbs.RoCE, attr.Transport)
		require.Equal(t, verbs.FeatureSRQ|verbs.FeatureAtomics|verbs.FeatureWriteImm|verbs.FeatureMW|verbs.FeatureSendImm, attr.Features)
	}

	out := start(t, iwarpBinary(t), "devices", "--json").succeeds()
	require.True(t, json.Valid([]byte(out)), out)
	require.Contains(t, out, `"`+attr.Name+`"`)
	require.Contains(t, out, `"`+attr.Transport.String()+`"`)
}

// On rxe an SRQ takes fewer elements than a QP does.
func TestDeviceNamesTheLimitOfAnSRQ(t *testing.T) {
	c, _ := connect(t, onDevice, onDevice, verbs.ConnConfig{})
	attr := c.Endpoint.Device().Attr()
	if !attr.Features.Has(verbs.FeatureSRQ) {
		t.Skip("the device has no SRQs")
	}
	found := regexp.MustCompile(`max_srq_sge:\s+(\d+)`).FindStringSubmatch(start(t, "ibv_devinfo", "-v", "-d", attr.Name).succeeds())
	require.NotNil(t, found)
	limit, _ := strconv.Atoi(found[1])
	limit = min(limit, attr.Limits.MaxSGE)
	_, err := c.PD.CreateSRQ(verbs.SRQConfig{MaxSGE: limit})
	require.NoError(t, err)
	_, err = c.PD.CreateSRQ(verbs.SRQConfig{MaxSGE: limit + 1})
	require.ErrorIs(t, err, verbs.ErrInvalid)
	require.ErrorContains(t, err, "0 to "+strconv.Itoa(limit))
}

func TestDeviceExplainsLoopback(t *testing.T) {
	labSiw(t)
	_, err := onDevice.open(t).Resolve(testContext(t), "127.0.0.1:7174", verbs.ResolveConfig{})
	require.ErrorContains(t, err, "no RDMA device has a loopback address")
}

func TestDeviceExplainsTheLockedMemoryLimit(t *testing.T) {
	c, _ := connect(t, onDevice, onDevice, verbs.ConnConfig{})
	var old unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &old))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: old.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &old)) }()

	// Root ignores the limit, so this thread gives up that right. It ends with the test.
	runtime.LockOSThread()
	header, caps := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	require.NoError(t, unix.Capget(&header, &caps[0]))
	caps[0].Effective &^= 1 << unix.CAP_IPC_LOCK
	require.NoError(t, unix.Capset(&header, &caps[0]))

	_, err := c.Alloc(1<<20, verbs.LocalWrite)
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.ErrorContains(t, err, "the locked-memory limit is only 64 KiB")
}

func TestDeviceFreesAWindowWithItsQP(t *testing.T) {
	c, _ := connect(t, onDevice, onDevice, verbs.ConnConfig{})
	if !c.Endpoint.Device().Attr().Features.Has(verbs.FeatureMW) {
		t.Skip("the device has no memory windows")
	}
	window, err := c.PD.AllocMW()
	require.NoError(t, err)
	region, err := c.PD.Alloc(64, verbs.WindowBind)
	require.NoError(t, err)
	bind := verbs.Bind{MW: window, MR: region, Length: 64, Access: verbs.RemoteRead}
	require.NoError(t, c.Do(testContext(t), verbs.SendWR{Op: verbs.OpBindMW, Bind: bind}))
	require.ErrorIs(t, region.Close(), verbs.ErrBusy)
	require.NoError(t, c.QP.Close())
	require.NoError(t, region.Close())
	require.NoError(t, window.Close())
}
