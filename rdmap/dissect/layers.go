package dissect

import (
	"errors"
	"fmt"
	"io"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

// The layer types, numbered after their RFCs. iWARP has no port of its own, so
// decode a TCP payload as LayerTypeMPA, or name a port with
// layers.RegisterTCPPortLayerType.
var (
	LayerTypeMPA   = gopacket.RegisterLayerType(5044, gopacket.LayerTypeMetadata{Name: "MPA", Decoder: decodeAs[MPA]()})
	LayerTypeDDP   = gopacket.RegisterLayerType(5041, gopacket.LayerTypeMetadata{Name: "DDP", Decoder: decodeAs[DDP]()})
	LayerTypeRDMAP = gopacket.RegisterLayerType(5040, gopacket.LayerTypeMetadata{Name: "RDMAP", Decoder: decodeAs[RDMAP]()})
)

func decodeAs[T any, L interface {
	*T
	gopacket.Layer
	gopacket.DecodingLayer
}]() gopacket.DecodeFunc {
	return func(data []byte, p gopacket.PacketBuilder) error {
		layer := L(new(T))
		if err := layer.DecodeFromBytes(data, p); err != nil {
			return err
		}
		p.AddLayer(layer)
		if len(layer.LayerPayload()) == 0 {
			return nil
		}
		return p.NextDecoder(layer.NextLayerType())
	}
}

// MPA is a Request, a Reply or an FPDU at the start of a packet. One packet does
// not say where markers lie, so the layer is for streams without them.
type MPA struct {
	layers.BaseLayer
	// Frame is set for a Request or Reply, which has no payload.
	Frame *mpa.Frame
	// CRCMatches is for an FPDU. It means nothing if the connection has CRCs off.
	CRCMatches bool
	// Rest is what follows in the packet, to be decoded as LayerTypeMPA in turn.
	Rest []byte
}

// LayerType returns [LayerTypeMPA].
func (*MPA) LayerType() gopacket.LayerType { return LayerTypeMPA }

// CanDecode returns [LayerTypeMPA].
func (*MPA) CanDecode() gopacket.LayerClass { return LayerTypeMPA }

// NextLayerType returns [LayerTypeDDP].
func (*MPA) NextLayerType() gopacket.LayerType { return LayerTypeDDP }

// DecodeFromBytes implements gopacket.DecodingLayer.
func (l *MPA) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if keyed(data) {
		f, n, err := mpa.ParseFrame(data)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return truncated(feedback, "an MPA Request or Reply")
		} else if err != nil {
			return err
		}
		*l = MPA{BaseLayer: layers.BaseLayer{Contents: data[:n]}, Frame: &f, Rest: data[n:]}
		return nil
	}
	dec := mpa.Decoder{CRC: true}
	ulpdu, n, err := dec.Next(data)
	if n == 0 {
		return truncated(feedback, "an FPDU")
	}
	*l = MPA{BaseLayer: layers.BaseLayer{Contents: data[:mpa.LengthLen], Payload: ulpdu}, CRCMatches: err == nil, Rest: data[n:]}
	return nil
}

func truncated(feedback gopacket.DecodeFeedback, what string) error {
	feedback.SetTruncated()
	return fmt.Errorf("the packet ends inside %s: %w", what, io.ErrUnexpectedEOF)
}

// DDP is a segment's header. RDMAP's control fields lie within that header, so
// the layer's payload is the whole segment, and its contents are the header.
type DDP struct {
	layers.BaseLayer
	Header ddp.Header
}

// LayerType returns [LayerTypeDDP].
func (*DDP) LayerType() gopacket.LayerType { return LayerTypeDDP }

// CanDecode returns [LayerTypeDDP].
func (*DDP) CanDecode() gopacket.LayerClass { return LayerTypeDDP }

// NextLayerType returns [LayerTypeRDMAP].
func (*DDP) NextLayerType() gopacket.LayerType { return LayerTypeRDMAP }

// DecodeFromBytes implements gopacket.DecodingLayer.
func (l *DDP) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if _, err := l.Header.Parse(data); err != nil {
		return truncated(feedback, "a DDP header")
	}
	l.Contents, l.Payload = data[:l.Header.Len()], data
	return l.Header.CheckVersion()
}

// RDMAP is the RDMAP view of a whole DDP segment. Its payload is the data of a
// Send, Write or Read Response, or a piece of a message that has no [Body]
// because it takes several segments.
type RDMAP struct {
	layers.BaseLayer
	Opcode     rdmap.Opcode
	Invalidate ddp.STag // if the opcode invalidates one
	Body
}

// LayerType returns [LayerTypeRDMAP].
func (*RDMAP) LayerType() gopacket.LayerType { return LayerTypeRDMAP }

// CanDecode returns [LayerTypeRDMAP].
func (*RDMAP) CanDecode() gopacket.LayerClass { return LayerTypeRDMAP }

// NextLayerType returns gopacket.LayerTypePayload.
func (*RDMAP) NextLayerType() gopacket.LayerType { return gopacket.LayerTypePayload }

// DecodeFromBytes implements gopacket.DecodingLayer.
func (l *RDMAP) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	var h ddp.Header
	payload, err := h.Parse(data)
	if err != nil {
		return truncated(feedback, "a DDP header")
	}
	op, err := classify(&h)
	if err != nil {
		return err
	}
	*l = RDMAP{BaseLayer: layers.BaseLayer{Contents: data[:h.Len()], Payload: payload}, Opcode: op}
	if op.Invalidates() {
		l.Invalidate = ddp.STag(h.ULPData)
	}
	if !carriesData(op) && h.Last && h.MO == 0 {
		l.Contents, l.Payload = data, nil
		l.Body, err = parseBody(op, payload)
	}
	return err
}
