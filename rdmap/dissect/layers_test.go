package dissect

import (
	"testing"

	"github.com/google/gopacket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	wt "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

func TestLayersReadTheVectors(t *testing.T) {
	var (
		m       MPA
		d       DDP
		r       RDMAP
		payload gopacket.Payload
		decoded []gopacket.LayerType
	)
	parser := gopacket.NewDecodingLayerParser(LayerTypeMPA, &m, &d, &r, &payload)
	for _, v := range wt.Vectors() {
		if v.Markers {
			continue
		}
		require.NoError(t, parser.DecodeLayers(append(v.FPDU, "next"...), &decoded), v.Name)
		assert.Equal(t, []gopacket.LayerType{LayerTypeMPA, LayerTypeDDP, LayerTypeRDMAP}, decoded[:3])
		assert.True(t, m.CRCMatches, v.Name)
		assert.Equal(t, "next", string(m.Rest))
		assert.Equal(t, v.ULPDU[:wt.HeaderLen(v.ULPDU)], d.Contents)
		assert.EqualValues(t, wt.Opcode(v.ULPDU), r.Opcode)
		assert.Equal(t, carriesData(r.Opcode), r.Body == Body{}, v.Name)
	}
}

func TestLayers(t *testing.T) {
	packet := func(data []byte) gopacket.Packet { return gopacket.NewPacket(data, LayerTypeMPA, gopacket.Default) }
	frame := new(wt.Stream{CRC: true}).Frame

	request := wt.Hex(wt.RequestVector)
	assert.Equal(t, mpa.RTRRead, packet(request).Layer(LayerTypeMPA).(*MPA).Frame.RTR)

	send := frame(wt.Untagged(wt.OpSendInvalidate, 9, 0, 1, 0, []byte("hi")))
	p := packet(wt.With(send, 20, 'H'))
	assert.False(t, p.Layer(LayerTypeMPA).(*MPA).CRCMatches)
	assert.EqualValues(t, 9, p.Layer(LayerTypeRDMAP).(*RDMAP).Invalidate)
	assert.Equal(t, "Hi", string(p.ApplicationLayer().Payload()))

	p = packet(frame(wt.ULPDU("siw Terminate no buffer")))
	assert.Equal(t, rdmap.Cause(0x1202), p.Layer(LayerTypeRDMAP).(*RDMAP).Terminate.Cause)
	assert.Contains(t, p.String(), "RDMAP")

	for words, data := range map[string][]byte{
		"ends inside an MPA Request": request[:22],
		"ends inside an FPDU":        send[:22],
		"ends inside a DDP header":   frame([]byte{0x41}),
		"wrong DDP version":          wt.With(send, 2, 0x42),
		"undefined opcode 15":        wt.With(send, 3, 0x4F),
		"Read Request of 2 bytes":    frame(wt.ReadRequest(1, here, 1, there)[:20]),
	} {
		p := packet(data)
		assert.ErrorContains(t, p.ErrorLayer().Error(), words)
		assert.Equal(t, words[:4] == "ends", p.Metadata().Truncated, words)
	}
}
