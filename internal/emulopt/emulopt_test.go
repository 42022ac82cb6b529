package emulopt

import (
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// samples holds, for each option, a value as Get gives it and then bad ones.
var samples = map[string][]string{
	"fabric":            {"roce", "eth"},
	"emul-address":      {"127.0.0.2", "host", "127.0.0.2,"},
	"crc":               {"on", "maybe"},
	"markers":           {"true", "2"},
	"mpa-revision":      {"1", "0", "3"},
	"no-redial":         {"true"},
	"rtr":               {"send,read", "none,read", "read,", "atomic"},
	"fixed-depths":      {"true"},
	"hold-first-send":   {"true"},
	"unaligned":         {"true"},
	"mss":               {"1448", "135", "64K", "-1", "1.5K"},
	"portable":          {"true"},
	"socket-buffer":     {"65536", "2G", "9999999999G", "K"},
	"handshake-timeout": {"2s", "2", "-1s", "25h", "none"},
	"max-handshakes":    {"7", "0"},
	"keepalive":         {"none", "never"},
	"linger":            {"3s", "none"},
	"recv-wait":         {"5ms"},
	"refused-wait":      {"500ms"},
	"spin":              {"none", "-1"},
	"emul-devices":      {"a=127.0.0.2/32,b", "a,a", "=::/0", "a=127.0.0.2"},
	"log":               {"info", "loud"},
	"profile":           {"t6", "t7"},
}

func TestEveryOptionRoundTripsAndRefusesBadValues(t *testing.T) {
	for _, o := range Table {
		require.Contains(t, samples, o.Name)
		var cfg emul.Config
		assert.Empty(t, o.Get(&cfg), o.Name)
		for _, bad := range append(samples[o.Name][1:], "") {
			assert.Error(t, o.Set(&cfg, bad), "%s=%s", o.Name, bad)
			assert.Zero(t, cfg, o.Name)
		}
		require.NoError(t, o.Set(&cfg, samples[o.Name][0]))
		assert.Equal(t, samples[o.Name][0], o.Get(&cfg))
	}
}

func TestEveryPlainFieldHasItsOwnOption(t *testing.T) {
	vs := Values{}
	for name, texts := range samples {
		vs[name] = Value{Text: texts[0]}
	}
	var cfg emul.Config
	require.NoError(t, vs.Override(&cfg))
	for field, value := range reflect.ValueOf(cfg).Fields() {
		assert.Equal(t, field.Name == "Network" || field.Name == "Hooks", value.IsZero(), field.Name)
	}
	assert.Equal(t, emul.RTRSend|emul.RTRRead, cfg.RTR, "the profile yields to an option")
	assert.Equal(t, verbs.None, cfg.Spin)
	assert.Equal(t, 2*time.Second, cfg.HandshakeTimeout)
	assert.Equal(t, []emul.DeviceConfig{{Name: "a", Prefix: netip.MustParsePrefix("127.0.0.2/32")}, {Name: "b"}}, cfg.Devices)

	p, err := emul.Open(cfg)
	require.NoError(t, err)
	assert.NoError(t, p.Close())
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "0x40": 64, "4k": 4096, "3M": 3 << 20, "8G": 8 << 30} {
		n, ok := ParseSize(text)
		assert.True(t, ok, text)
		assert.Equal(t, want, n)
	}
}
