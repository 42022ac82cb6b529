package capture_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/capture"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/internal/testtool"
	"github.com/goiwarp/iwarp/rdmap/dissect"
	"github.com/goiwarp/iwarp/verbs"
)

// converse sends every kind of message, and last a Read that brings a Terminate.
// It gives what the server's QP counted, which is all that both ends sent.
func converse(t *testing.T, client, server emultest.Config) emul.Counters {
	const access = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic
	p := emultest.NewPair(t, emultest.PairConfig{Client: client, Server: server})
	local, err := p.Client.Alloc(150_001, access)
	require.NoError(t, err)
	remote, err := p.Server.Alloc(150_001, access)
	require.NoError(t, err)
	for i := range local.Bytes() {
		local.Bytes()[i] = byte(i % 251)
	}
	do := func(op verbs.Opcode, size int) error {
		sgl := []verbs.SGE{{Buf: local.Bytes()[:size], LKey: local.LKey()}}
		return p.Client.Do(t.Context(), verbs.SendWR{Op: op, SGL: sgl, Remote: remote.Remote()})
	}
	require.NoError(t, do(verbs.OpSend, 4001))
	require.NoError(t, do(verbs.OpWriteImm, 150_001))
	require.NoError(t, do(verbs.OpRead, 150_001))
	require.NoError(t, do(verbs.OpFetchAdd, 8))
	before, err := emul.CountersOf(p.Server.QP)
	require.NoError(t, err)
	require.NoError(t, remote.Close())
	require.Error(t, do(verbs.OpRead, 8))
	after, err := emul.CountersOf(p.Server.QP)
	require.NoError(t, err)
	after.Received.FPDUs = before.Received.FPDUs + 1 // whether or not the refused one counts
	return after
}

// recordLive runs converse to the close of both ends, of which one or both are tapped.
func recordLive(t *testing.T, w *capture.Writer, cfg emul.Config, tapped string) (fpdus, bytes uint64) {
	t.Run(tapped, func(t *testing.T) {
		ends := map[string]emultest.Config{}
		for _, name := range []string{"client", "server"} {
			end := emultest.Config{Emul: cfg, TCP: true}
			if tapped == name || tapped == "both" {
				end.Emul.Hooks = []emul.Hooks{w.Hooks()}
			}
			ends[name] = end
		}
		c := converse(t, ends["client"], ends["server"])
		fpdus, bytes = c.Sent.FPDUs+c.Received.FPDUs, c.Sent.DataBytes+c.Received.DataBytes
	})
	return fpdus, bytes
}

func createCapture(t *testing.T) (*capture.Writer, string) {
	path := filepath.Join(t.TempDir(), "live.pcapng")
	w, err := capture.Create(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, w.Close()) })
	return w, path
}

func TestLiveTrafficDecodesBeforeTheWriterIsClosed(t *testing.T) {
	for name, cfg := range map[string]emul.Config{
		"CRC":       {CRC: emul.CRCOn},
		"no CRC":    {CRC: emul.CRCOff},
		"markers":   {CRC: emul.CRCOn, Markers: true, RTR: emul.RTRWrite},
		"unaligned": {CRC: emul.CRCOn, Unaligned: true, SocketBuffer: 1 << 16},
		"portable":  {CRC: emul.CRCOn, Portable: true, Revision: 1},
		"in memory": {CRC: emul.CRCOn, Network: emultest.NewNetwork(emultest.NetworkConfig{Buffer: 1000})},
	} {
		t.Run(name, func(t *testing.T) {
			for _, tapped := range []string{"client", "server", "both"} {
				w, path := createCapture(t)
				fpdus, bytes := recordLive(t, w, cfg, tapped)
				file, err := os.ReadFile(path)
				require.NoError(t, err)
				s := summarize(t, file)
				crc := map[emul.CRCMode]dissect.CRC{emul.CRCOn: dissect.CRCGood, emul.CRCOff: dissect.CRCOff}[cfg.CRC]
				assert.Equal(t, map[dissect.CRC]int64{crc: int64(fpdus)}, s.FPDUs, tapped)
				assert.Equal(t, bytes, s.Bytes, tapped)
				assert.Empty(t, s.Problems, tapped)
				assert.Zero(t, s.Violations, tapped)
				assert.Len(t, s.Messages, 10, "%s: a kind is missing", tapped)
				require.NotEmpty(t, s.Endings, tapped)
				assert.NotNil(t, s.Endings[0].Terminate, tapped)
			}
		})
	}
}

func TestTsharkFindsEveryCRCGood(t *testing.T) {
	tshark := testtool.Path(t, "tshark")
	w, path := createCapture(t)
	var fpdus uint64
	// No markers: tshark loses its place when an FPDU ends where one is due.
	for tapped, cfg := range map[string]emul.Config{
		"both":   {CRC: emul.CRCOn},
		"client": {CRC: emul.CRCOn, MSS: 1460, RTR: emul.RTRSend},
		"server": {CRC: emul.CRCOn, Portable: true, Revision: 1},
	} {
		n, _ := recordLive(t, w, cfg, tapped)
		fpdus += n
	}
	require.NoError(t, w.Close())

	out, err := exec.CommandContext(t.Context(), tshark, "-n", "-r", path, "-O", "ip,tcp,iwarp_mpa,iwarp_ddp_rdmap",
		"-o", "tcp.try_heuristic_first:TRUE", "-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE",
		"--disable-protocol", "rpcordma").Output()
	require.NoError(t, err)
	text := string(out)
	assert.EqualValues(t, fpdus, strings.Count(text, "(Good CRC32)"))
	assert.Empty(t, regexp.MustCompile(`.*(Bad CRC|Malformed|Status: Bad|status: Bad|TCP Analysis Flags).*`).FindAllString(text, 5))
	for op, want := range map[string]int{"Atomic Request": 3, "Atomic Response": 3, "Terminate": 3, "Read Request": 7} {
		assert.Equal(t, want, strings.Count(text, "OpCode: "+op), op)
	}
}
