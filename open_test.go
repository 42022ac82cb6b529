package iwarp_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

func TestMain(m *testing.M) {
	for _, v := range os.Environ() {
		if name, _, _ := strings.Cut(v, "="); strings.HasPrefix(name, "IWARP_") {
			os.Unsetenv(name)
		}
	}
	goleak.VerifyTestMain(m)
}

func firstDevice(t *testing.T, cfg iwarp.Config) verbs.DeviceAttr {
	p, err := iwarp.Open(cfg)
	require.NoError(t, err)
	defer p.Close()
	assert.Equal(t, "emul", p.Name())
	devices, err := p.Devices()
	require.NoError(t, err)
	return devices[0].Attr()
}

func TestOpenNeverFallsBack(t *testing.T) {
	for _, name := range []string{"", "ibv"} {
		p, err := iwarp.Open(iwarp.Config{Backend: name})
		switch {
		case !slices.Contains(iwarp.Backends(), "ibv") && name == "ibv":
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, "-tags ibverbs")
			assert.True(t, p == nil)
		case err != nil: // a host with no device
			assert.Equal(t, "ibv", iwarp.Backends()[0], err)
			assert.True(t, p == nil)
		default:
			assert.Equal(t, iwarp.Backends()[0], p.Name())
			assert.NoError(t, p.Close())
		}
	}
}

func TestEnvironmentFillsWhatConfigLeavesZero(t *testing.T) {
	t.Setenv("IWARP_BACKEND", "emul")
	t.Setenv("IWARP_EMUL_DEVICES", "fromenv")
	t.Setenv("IWARP_PROFILE", "roce")
	attr := firstDevice(t, iwarp.Config{})
	assert.Equal(t, "fromenv", attr.Name)
	assert.Equal(t, 56, attr.Limits.MaxConnectData)

	t.Setenv("IWARP_BACKEND", "ibv")
	attr = firstDevice(t, iwarp.Config{Backend: "emul", Emul: emul.Config{Devices: []emul.DeviceConfig{{Name: "own"}}}})
	assert.Equal(t, "own", attr.Name)
	assert.Equal(t, 56, attr.Limits.MaxConnectData)
}

func TestOpenNamesBadInput(t *testing.T) {
	_, err := iwarp.Open(iwarp.Config{Backend: "rxe"})
	assert.ErrorIs(t, err, verbs.ErrInvalid)
	assert.ErrorContains(t, err, `Backend="rxe": want emul or ibv`)

	t.Setenv("IWARP_BACKEND", "rxe")
	_, err = iwarp.Open(iwarp.Config{})
	assert.ErrorContains(t, err, `IWARP_BACKEND="rxe"`)

	t.Setenv("IWARP_MPA_REVISION", "3")
	p, err := iwarp.Open(iwarp.Config{Backend: "emul", Emul: emul.Config{Revision: 1}})
	assert.True(t, p == nil)
	assert.ErrorIs(t, err, verbs.ErrInvalid)
	assert.ErrorContains(t, err, `IWARP_MPA_REVISION="3": want a number from 1 to 2`)
}

func TestOpenRefusesVariablesThatItCannotHonour(t *testing.T) {
	for name, value := range map[string]string{
		"IWARP_STRICT": "1", "IWARP_FAULT": "cut:1", "IWARP_FAULT_SEED": "7", "IWARP_PCAP": "run.pcapng",
	} {
		t.Setenv(name, value)
		_, err := iwarp.Open(iwarp.Config{Backend: "emul"})
		assert.ErrorIs(t, err, verbs.ErrInvalid)
		assert.ErrorContains(t, err, name+" works only for the iwarp command")
		t.Setenv(name, "0")
	}
	firstDevice(t, iwarp.Config{Backend: "emul"})
}
