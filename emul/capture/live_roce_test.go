package capture_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/rdmap/dissect"
	"github.com/goiwarp/iwarp/verbs"
)

// readRoCE decodes a capture in which nothing may be wrong.
func readRoCE(t *testing.T, path string) ([]byte, []*dissect.RoCEMessage) {
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	messages, problems := decodeRoCE(t, file)
	require.Empty(t, problems)
	return file, messages
}

// outlineRoCE leaves out the acknowledgements, whose number depends on timing.
func outlineRoCE(messages []*dissect.RoCEMessage) string {
	var words []string
	for _, m := range messages {
		word := fmt.Sprintf("%s-%s:%d/%d", m.Service, m.Type, m.Length, m.Packets)
		if m.CM != nil {
			word = m.CM.Kind
		}
		for _, n := range m.Notes {
			word += "+" + string(n)
		}
		if m.Type != dissect.TypeAck {
			words = append(words, word)
		}
	}
	return strings.Join(words, " ")
}

func TestLiveFabricConnection(t *testing.T) {
	const want = "REQ REP RTU RC-send:4001/1 RC-write:150001/37 RC-read_request:0/1 RC-read_response:150001/37 " +
		"RC-atomic_request:0/1 RC-atomic_response:0/1 RC-read_request:0/1 RC-nak:0/1 DREQ"
	for _, fabric := range []verbs.Transport{verbs.RoCE, verbs.InfiniBand} {
		for _, tapped := range []string{"client", "server", "both"} {
			w, path := createCapture(t)
			recordLive(t, w, emul.Config{Fabric: fabric, CRC: emul.CRCOn}, tapped)
			file, messages := readRoCE(t, path)
			// The end that is tapped may close before the other answers.
			assert.Equal(t, want, strings.TrimSuffix(outlineRoCE(messages), " DREP"), "%v, %s", fabric, tapped)
			request := messages[slices.IndexFunc(messages, func(m *dissect.RoCEMessage) bool { return m.CM == nil })]
			assert.Equal(t, []uint32{messages[1].CM.QP, messages[1].CM.PSN}, []uint32{request.QP, request.PSN}, "as the REP says")
			if tapped == "both" {
				agreesWithTshark(t, file)
			}
		}
	}
}

// A lone is a QP that connects by number.
type lone struct {
	verbs.QP
	pd verbs.PD
	cq verbs.CQ
	mr verbs.MR
}

func newLone(t *testing.T, p *emul.Provider, kind verbs.QPType) (l lone) {
	devices, err := p.Devices()
	require.NoError(t, err)
	l.pd, err = devices[0].AllocPD()
	require.NoError(t, err)
	l.cq, err = devices[0].CreateCQ(verbs.CQConfig{Depth: 8})
	require.NoError(t, err)
	l.mr, err = l.pd.Alloc(4096, verbs.LocalWrite)
	require.NoError(t, err)
	l.QP, err = l.pd.CreateQP(verbs.QPConfig{Type: kind, SendCQ: l.cq, RecvCQ: l.cq})
	require.NoError(t, err)
	return l
}

func (l lone) wait(t *testing.T) verbs.Status {
	var wcs [1]verbs.Completion
	_, err := l.cq.Wait(t.Context(), wcs[:])
	require.NoError(t, err)
	return wcs[0].Status
}

func (l lone) send(t *testing.T, to verbs.Dest) verbs.Status {
	_, err := l.PostSend([]verbs.SendWR{{Op: verbs.OpSend, SGL: []verbs.SGE{{Buf: l.mr.Bytes()[:600], LKey: l.mr.LKey()}}, Dest: to}})
	require.NoError(t, err)
	return l.wait(t)
}

func TestLiveQPsConnectedByNumber(t *testing.T) {
	const rnr = "RC-send:600/3 RC-rnr_nak:0/1 RC-send:600/3+retransmitted RC-rnr_nak:0/1"
	for _, c := range []struct {
		fabric verbs.Transport
		alone  bool // one device has both QPs
	}{{verbs.RoCE, false}, {verbs.RoCE, true}, {verbs.InfiniBand, false}} {
		w, path := createCapture(t)
		open := func() *emul.Provider {
			p, err := emul.Open(emul.Config{Fabric: c.fabric, Hooks: []emul.Hooks{w.Hooks()}})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, p.Close()) })
			return p
		}
		near := open()
		far := near
		if !c.alone {
			far = open()
		}
		params := verbs.QPParams{MTU: 256, RNRRetryCount: 1, RNRDelay: time.Microsecond}
		for _, kind := range []verbs.QPType{verbs.UD, verbs.UC, verbs.RC} {
			a, b := newLone(t, near, kind), newLone(t, far, kind)
			var to verbs.Dest
			if kind == verbs.UD {
				ah, err := a.pd.CreateAH(b.Addr(), verbs.AHConfig{})
				require.NoError(t, err)
				to = verbs.Dest{AH: ah, Num: b.Num()}
			} else {
				require.NoError(t, a.Connect(b.Addr(), params))
				require.NoError(t, b.Connect(a.Addr(), params))
			}
			_, err := b.PostRecv([]verbs.RecvWR{{SGL: []verbs.SGE{{Buf: b.mr.Bytes(), LKey: b.mr.LKey()}}}})
			require.NoError(t, err)
			require.Equal(t, verbs.StatusOK, a.send(t, to))
			require.Equal(t, verbs.StatusOK, b.wait(t))
			if kind == verbs.RC {
				require.NotEqual(t, verbs.StatusOK, a.send(t, to), "no receive is left")
			}
		}
		file, messages := readRoCE(t, path)
		assert.Equal(t, "UD-send:600/1 UC-send:600/3 RC-send:600/3 "+rnr, outlineRoCE(messages), c)
		agreesWithTshark(t, file)
	}
}
