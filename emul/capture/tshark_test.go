package capture_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/testtool"
	"github.com/goiwarp/iwarp/rdmap/dissect"
)

func tshark(t *testing.T, file []byte, args ...string) string {
	cmd := exec.CommandContext(t.Context(), testtool.Path(t, "tshark"), append([]string{"-n", "-r", "-"}, args...)...)
	cmd.Stdin = bytes.NewReader(file)
	out, err := cmd.Output()
	require.NoError(t, err)
	return string(out)
}

// agreesWithTshark checks that tshark finds no fault in a RoCE capture, and sees the
// packets of each message where the decoder does.
func agreesWithTshark(t *testing.T, file []byte) {
	t.Run("tshark", func(t *testing.T) {
		rows := strings.Split(strings.TrimSuffix(tshark(t, file, "--disable-protocol", "rpcordma",
			"-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE", "-T", "fields",
			"-e", "infiniband.bth.opcode", "-e", "infiniband.bth.destqp", "-e", "infiniband.mad.attributeid",
			"-e", "_ws.malformed", "-e", "_ws.expert.severity", "-e", "_ws.expert.message"), "\n"), "\n")
		for i, row := range rows {
			const comment = "1048576" // the lowest severity
			faults := strings.ReplaceAll(strings.Join(strings.Split(row, "\t")[3:5], ""), comment, "")
			require.Empty(t, strings.Trim(faults, ","), "packet %d: %s", i+1, row)
		}
		messages, _ := decodeRoCE(t, file)
		packets := 0
		for _, m := range messages {
			packets += m.Packets
			assert.Equal(t, dissect.CRCGood, m.CRC)
			fields := strings.Split(rows[m.Packet-1], "\t")
			require.Equal(t, fmt.Sprintf("%d %#06x %s", m.Opcode, m.QP, attributeOf(m)), strings.Join(fields[:3], " "), m)
		}
		assert.Len(t, rows, packets)
	})
}

func attributeOf(m *dissect.RoCEMessage) string {
	if m.CM == nil {
		return ""
	}
	kinds := []string{"REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"}
	return fmt.Sprintf("%#04x", 0x10+slices.Index(kinds, m.CM.Kind))
}
