package dissect

// A Note marks a message that could be decoded, but shows a known quirk of its
// sender, or something that a known peer cannot take.
type Note string

// The notes. [Note.Text] explains each.
const (
	NoteNoRTR           Note = "no_rtr"
	NoteRTRMismatch     Note = "rtr_mismatch"
	NoteMarkers         Note = "markers"
	NoteLongPrivateData Note = "long_private_data"
	NoteSplitFrame      Note = "split_frame"
	NoteDataBehindFrame Note = "data_behind_frame"
	NoteResponderFirst  Note = "responder_first"
	NoteCutInCRC        Note = "cut_in_crc"
	NoteInterleaved     Note = "interleaved"
	NoteRoundedIRD      Note = "rounded_ird"
	NoteSIWTerminate    Note = "siw_terminate"
	NotePartial         Note = "partial"
)

// The notes of RoCE, where [NotePartial] applies too.
const (
	NoteRetransmitted Note = "retransmitted"
	NoteUnfinished    Note = "unfinished"
	NoteNewPSN        Note = "new_psn"
	NoteCongestion    Note = "congestion"
	NoteNoICRC        Note = "no_icrc"
)

// noteTexts holds a few words for a message's line, and a sentence for a summary.
var noteTexts = map[Note][2]string{
	NoteNoRTR: {"no RTR",
		"no Read or Write RTR is offered, as by stock siw; an Intel adapter (irdma) needs one, and resets the connection"},
	NoteRTRMismatch: {"mismatched RTR kinds",
		"the sides disagree on the kind of RTR; Chelsio adapters (cxgb4) insist on Read, and Intel's (irdma) on Read or Write"},
	NoteMarkers: {"siw refuses markers",
		"markers are asked for; siw cannot send them, and refuses the connection"},
	NoteLongPrivateData: {"long private data",
		"the private data field has 256 bytes or more; siw keeps its length in 8 bits, and siw and Chelsio adapters (cxgb4) refuse more than 256"},
	NoteSplitFrame: {"split by TCP",
		"a Request or Reply spans TCP segments; an Intel adapter (irdma) needs it in one"},
	NoteDataBehindFrame: {"data right behind it",
		"more data shares a TCP segment with a Request or Reply; siw and Chelsio adapters (cxgb4) abort the connection"},
	NoteResponderFirst: {"responder sends first",
		"the responder sends before the initiator's first FPDU, as siw does; RFC 5044 forbids it, and an adapter holds such a message back"},
	NoteCutInCRC: {"TCP cut inside the CRC",
		"a TCP segment ends inside an FPDU's pad and CRC; siw then sees a false CRC error and ends the connection"},
	NoteInterleaved: {"interleaved",
		"segments of two tagged or two untagged messages are mixed; siw ends the connection"},
	NoteRoundedIRD: {"beyond the IRD",
		"more Reads are outstanding than the IRD allows, up to the next power of two, as siw rounds it; an adapter may end the connection"},
	NoteSIWTerminate: {"siw's Terminate layout",
		"the Terminate is in siw's layout, with layer and type swapped; Wireshark and other peers misread its cause"},
	NotePartial: {"partly captured",
		"part of a message is missing from the capture, or may be"},
	NoteRetransmitted: {"retransmitted",
		"a message, or part of one, is sent again, as after a NAK or a timeout"},
	NoteUnfinished: {"unfinished",
		"a message has no last packet: its sender went back or gave up, or the capture lacks the rest"},
	NoteNewPSN: {"PSNs start anew",
		"the PSNs to a QP jump far, so it is taken to have been connected anew"},
	NoteCongestion: {"congestion marked",
		"a switch has marked a packet for congestion (ECN)"},
	NoteNoICRC: {"no ICRC",
		"a packet's ICRC is zero, which is taken to mean that it was captured before an adapter filled it in"},
}

// Text explains the note in a sentence.
func (n Note) Text() string { return noteTexts[n][1] }
