package main

import (
	"encoding/hex"
	"net/netip"

	"github.com/goiwarp/iwarp/rdmap/dissect"
)

// The objects of "decode --json" for RoCE. docs/captures.md lists their fields.

const roceProtocol = "roce"

type roceJSON struct {
	eventJSON
	Protocol   string `json:"protocol"`
	Service    string `json:"service,omitzero"`
	Opcode     uint8  `json:"opcode"`
	QP         uint32 `json:"qp"`
	PSN        uint32 `json:"psn"`
	Length     uint64 `json:"length"`
	Packets    int    `json:"packets"`
	CRC        string `json:"crc"`
	Solicited  bool   `json:"solicited,omitzero"`
	Immediate  *hex64 `json:"immediate,omitzero"`
	Invalidate *hex64 `json:"invalidate,omitzero"`

	Remote   *roceRemoteJSON   `json:"remote,omitzero"`
	Atomic   map[string]hex64  `json:"atomic,omitzero"`
	Ack      *roceAckJSON      `json:"ack,omitzero"`
	Datagram *roceDatagramJSON `json:"datagram,omitzero"`
	CM       *roceCMJSON       `json:"cm,omitzero"`
	Data     string            `json:"data"`
}

type roceRemoteJSON struct {
	Addr hex64  `json:"addr"`
	RKey hex64  `json:"rkey"`
	Size uint32 `json:"size"`
}

type roceAckJSON struct {
	Syndrome uint8  `json:"syndrome"`
	MSN      uint32 `json:"msn"`
}

type roceDatagramJSON struct {
	SourceQP uint32 `json:"source_qp"`
	QKey     hex64  `json:"qkey"`
}

type roceCMJSON struct {
	Kind     string         `json:"kind"`
	LocalID  hex64          `json:"local_id"`
	RemoteID hex64          `json:"remote_id"`
	From     netip.AddrPort `json:"from,omitzero"`
	To       netip.AddrPort `json:"to,omitzero"`
	QP       uint32         `json:"qp"`
	PSN      uint32         `json:"psn"`
	Reason   uint16         `json:"reason"`
}

func newRoCEJSON(event eventJSON, m *dissect.RoCEMessage) roceJSON {
	event.Notes, event.Violations = m.Notes, m.Violations
	j := roceJSON{
		eventJSON: event, Protocol: roceProtocol, Service: m.Service, Opcode: m.Opcode, QP: m.QP, PSN: m.PSN, Length: m.Length,
		Packets: m.Packets, CRC: m.CRC.String(), Solicited: m.Solicited, Ack: (*roceAckJSON)(m.Ack), Data: hex.EncodeToString(m.Data),
	}
	if m.Immediate != nil {
		j.Immediate = new(hex64(*m.Immediate))
	}
	if m.Invalidate != nil {
		j.Invalidate = new(hex64(*m.Invalidate))
	}
	if r := m.Remote; r != nil {
		j.Remote = &roceRemoteJSON{hex64(r.Addr), hex64(r.RKey), r.Size}
	}
	switch m.Type {
	case dissect.TypeAtomicRequest:
		j.Atomic = map[string]hex64{"data": hex64(m.Atomic.Data)}
		if m.Atomic.Compare != nil {
			j.Atomic["compare"] = hex64(*m.Atomic.Compare)
		}
	case dissect.TypeAtomicResponse:
		j.Atomic = map[string]hex64{"original": hex64(m.Atomic.Data)}
	}
	if d := m.Datagram; d != nil {
		j.Datagram = &roceDatagramJSON{d.SourceQP, hex64(d.QKey)}
	}
	if c := m.CM; c != nil {
		j.CM = &roceCMJSON{c.Kind, hex64(c.LocalID), hex64(c.RemoteID), c.From, c.To, c.QP, c.PSN, c.Reason}
	}
	return j
}

type roceSummaryJSON struct {
	Type       string                 `json:"type"`
	Protocol   string                 `json:"protocol"`
	Conn       int                    `json:"conn"`
	Ends       [2]netip.Addr          `json:"ends"`
	Messages   map[dissect.Type]int64 `json:"messages"`
	Bytes      uint64                 `json:"bytes"`
	Packets    map[string]int64       `json:"packets"`
	Failures   []roceFailureJSON      `json:"failures"`
	Notes      map[dissect.Note]int64 `json:"notes"`
	Problems   map[dissect.Kind]int64 `json:"problems"`
	Violations int64                  `json:"violations"`
}

type roceFailureJSON struct {
	Packet int64  `json:"packet"`
	Text   string `json:"text"`
}

func newRoCESummaryJSON(s *dissect.RoCESummary) roceSummaryJSON {
	j := roceSummaryJSON{
		Type: "summary", Protocol: roceProtocol, Conn: s.Conn, Ends: s.Ends, Messages: s.Messages, Bytes: s.Bytes,
		Packets: byCRC(s.Packets), Failures: []roceFailureJSON{}, Notes: s.Notes, Problems: s.Problems, Violations: s.Violations,
	}
	for _, f := range s.Failures {
		j.Failures = append(j.Failures, roceFailureJSON(f))
	}
	return j
}
