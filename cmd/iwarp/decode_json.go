package main

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/rdmap/dissect"
)

// The objects of "decode --json". docs/captures.md lists their fields.

// A hex64 is a string in JSON, where many readers keep only 53 bits of a number.
type hex64 uint64

func (v hex64) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%#x", uint64(v)), nil }

type eventJSON struct {
	Type   dissect.Type   `json:"type"`
	Packet int64          `json:"packet"`
	Time   time.Time      `json:"time,omitzero"`
	Conn   int            `json:"conn,omitzero"`
	Src    netip.AddrPort `json:"src,omitzero"`
	Dst    netip.AddrPort `json:"dst,omitzero"`
	Kind   dissect.Kind   `json:"kind,omitzero"`
	Frame  *frameJSON     `json:"frame,omitzero"`
	*messageJSON
	Notes      []dissect.Note `json:"notes,omitzero"`
	Violations []string       `json:"violations,omitzero"`
	Text       string         `json:"text"`
}

type frameJSON struct {
	Revision    uint8      `json:"revision"`
	CRC         bool       `json:"crc"`
	Markers     bool       `json:"markers"`
	Reject      bool       `json:"reject"`
	PeerToPeer  bool       `json:"peer_to_peer"`
	RTR         []string   `json:"rtr,omitempty"`
	IRD         *mpa.Depth `json:"ird,omitzero"`
	ORD         *mpa.Depth `json:"ord,omitzero"`
	PrivateData string     `json:"private_data"`
}

type messageJSON struct {
	Opcode     rdmap.Opcode `json:"opcode"`
	Length     uint64       `json:"length"`
	FPDUs      int          `json:"fpdus"`
	CRC        string       `json:"crc"`
	MSN        *ddp.MSN     `json:"msn,omitzero"`
	RTR        bool         `json:"rtr,omitzero"`
	Solicited  bool         `json:"solicited,omitzero"`
	Invalidate *hex64       `json:"invalidate,omitzero"`
	*placeJSON
	Read      *readJSON      `json:"read,omitzero"`
	Atomic    *atomicJSON    `json:"atomic,omitzero"`
	Terminate *terminateJSON `json:"terminate,omitzero"`
	Data      string         `json:"data"`
}

type placeJSON struct {
	STag hex64 `json:"stag"`
	TO   hex64 `json:"to"`
}

func placeOf(stag ddp.STag, to ddp.TO) *placeJSON { return &placeJSON{hex64(stag), hex64(to)} }

type readJSON struct {
	Size   uint32     `json:"size"`
	Source *placeJSON `json:"source"`
	Sink   *placeJSON `json:"sink"`
}

type atomicJSON struct {
	ID uint32 `json:"id"`
	*operandsJSON
	Original *hex64 `json:"original,omitzero"`
}

type operandsJSON struct {
	Op string `json:"op"`
	*placeJSON
	Data        hex64 `json:"data"`
	Mask        hex64 `json:"mask"`
	Compare     hex64 `json:"compare"`
	CompareMask hex64 `json:"compare_mask"`
}

type terminateJSON struct {
	Layer rdmap.Layer `json:"layer"`
	Type  uint8       `json:"error_type"`
	Code  uint8       `json:"code"`
	Cause string      `json:"cause"`
}

type summaryJSON struct {
	Type       string                 `json:"type"`
	Conn       int                    `json:"conn"`
	Initiator  netip.AddrPort         `json:"initiator"`
	Responder  netip.AddrPort         `json:"responder"`
	Request    *frameJSON             `json:"request"`
	Reply      *frameJSON             `json:"reply"`
	Messages   map[dissect.Type]int64 `json:"messages"`
	Bytes      uint64                 `json:"bytes"`
	FPDUs      map[string]int64       `json:"fpdus"`
	Endings    []endingJSON           `json:"endings"`
	Notes      map[dissect.Note]int64 `json:"notes"`
	Problems   map[dissect.Kind]int64 `json:"problems"`
	Violations int64                  `json:"violations"`
	Missing    int64                  `json:"missing_bytes"`
	Skipped    int64                  `json:"skipped_bytes"`
}

type endingJSON struct {
	Packet    int64          `json:"packet"`
	By        string         `json:"by"`
	How       string         `json:"how"`
	Terminate *terminateJSON `json:"terminate,omitzero"`
}

func (o *decodeOptions) printJSON(w *json.Encoder, e dissect.Event) error {
	event := func(t dissect.Type, at dissect.Origin, text string) eventJSON {
		return eventJSON{Type: t, Packet: at.Packet, Time: at.Time, Conn: at.Conn, Src: at.Src, Dst: at.Dst, Text: text}
	}
	switch e := e.(type) {
	case *dissect.Problem:
		j := event("problem", e.Origin, e.Text)
		j.Kind = e.Kind
		return w.Encode(j)
	case *dissect.Message:
		if !o.hides(e.Violations) {
			j := event(e.Type, e.Origin, e.String())
			j.Notes, j.Violations = e.Notes, e.Violations
			j.Frame, j.messageJSON = newFrameJSON(e.Frame), newMessageJSON(e)
			return w.Encode(j)
		}
	case *dissect.Summary:
		if o.summary {
			return w.Encode(newSummaryJSON(e))
		}
	case *dissect.RoCEMessage:
		if !o.hides(e.Violations) {
			return w.Encode(newRoCEJSON(event(e.Type, e.Origin, e.String()), e))
		}
	case *dissect.RoCESummary:
		if o.summary {
			return w.Encode(newRoCESummaryJSON(e))
		}
	}
	return nil
}

func newFrameJSON(f *mpa.Frame) *frameJSON {
	if f == nil {
		return nil
	}
	j := &frameJSON{
		Revision: f.Revision, CRC: f.CRC, Markers: f.Markers, Reject: f.Reject, PeerToPeer: f.PeerToPeer,
		RTR:         strings.FieldsFunc(f.RTR.String(), func(r rune) bool { return r == '+' }),
		PrivateData: hex.EncodeToString(f.PrivateData),
	}
	if f.Enhanced {
		j.IRD, j.ORD = &f.IRD, &f.ORD
	}
	return j
}

func newMessageJSON(m *dissect.Message) *messageJSON {
	if m.Frame != nil {
		return nil
	}
	j := &messageJSON{
		Opcode: m.Opcode, Length: m.Length, FPDUs: m.FPDUs, CRC: m.CRC.String(), RTR: m.RTR, Solicited: m.Opcode.Solicited(),
		Terminate: newTerminateJSON(m.Terminate), Data: hex.EncodeToString(m.Data),
	}
	if m.Header.Tagged {
		j.placeJSON = placeOf(m.Header.STag, m.Header.TO)
	} else {
		j.MSN = &m.Header.MSN
	}
	if m.Opcode.Invalidates() {
		j.Invalidate = new(hex64(m.Header.ULPData))
	}
	if r := m.ReadRequest; r != nil {
		j.Read = &readJSON{r.Size, placeOf(r.SourceSTag, r.SourceTO), placeOf(r.SinkSTag, r.SinkTO)}
	}
	if r := m.AtomicRequest; r != nil {
		j.Atomic = &atomicJSON{ID: r.ID, operandsJSON: &operandsJSON{
			r.Op.String(), placeOf(r.STag, r.TO), hex64(r.Data), hex64(r.Mask), hex64(r.Compare), hex64(r.CompareMask),
		}}
	}
	if r := m.AtomicResponse; r != nil {
		j.Atomic = &atomicJSON{ID: r.ID, Original: new(hex64(r.Original))}
	}
	return j
}

func newTerminateJSON(t *rdmap.Terminate) *terminateJSON {
	if t == nil {
		return nil
	}
	return &terminateJSON{t.Cause.Layer(), t.Cause.Type(), t.Cause.Code(), t.String()}
}

func byCRC(counts map[dissect.CRC]int64) map[string]int64 {
	named := map[string]int64{}
	for crc, n := range counts {
		named[crc.String()] = n
	}
	return named
}

func newSummaryJSON(s *dissect.Summary) summaryJSON {
	j := summaryJSON{
		Type: "summary", Conn: s.Conn, Initiator: s.Initiator, Responder: s.Responder,
		Request: newFrameJSON(s.Request), Reply: newFrameJSON(s.Reply),
		Messages: s.Messages, Bytes: s.Bytes, FPDUs: byCRC(s.FPDUs), Endings: []endingJSON{},
		Notes: s.Notes, Problems: s.Problems, Violations: s.Violations, Missing: s.Missing, Skipped: s.Skipped,
	}
	for _, e := range s.Endings {
		ending := endingJSON{e.Packet, "responder", "fin", newTerminateJSON(e.Terminate)}
		if e.ByInitiator {
			ending.By = "initiator"
		}
		if e.Reset {
			ending.How = "reset"
		} else if e.Terminate != nil {
			ending.How = "terminate"
		}
		j.Endings = append(j.Endings, ending)
	}
	return j
}
