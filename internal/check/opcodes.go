package check

import "github.com/goiwarp/iwarp/verbs"

// An Opcode is what a work request of one kind is and needs.
type Opcode struct {
	Kind  Kind
	Needs verbs.Features
	// UsesReceive is set if it consumes a receive at the peer, and so can be Solicited.
	UsesReceive bool
	// Imm and Invalidate are set if it uses that field of the request.
	Imm, Invalidate bool
	// UC and UD are set if QPs of that type have it. RC has all.
	UC, UD bool
}

// Suits reports whether QPs of type t have the opcode.
func (op *Opcode) Suits(t verbs.QPType) bool {
	return t == verbs.RC || t == verbs.UC && op.UC || t == verbs.UD && op.UD
}

// Kind says what a work request does with its list.
type Kind uint8

// The kinds.
const (
	NotPosted Kind = iota // it is no opcode of the send queue
	Data                  // a Send or Write: the list is its data, which may be inline
	Read                  // the list is the sink of the peer's response
	Atomic                // the same, for one word
	Local                 // it sends nothing, and has no list
)

// HasResponse reports whether the request completes only with the peer's response.
func (k Kind) HasResponse() bool { return k == Read || k == Atomic }

var opcodes = [256]Opcode{
	verbs.OpSend:            {Kind: Data, UsesReceive: true, UC: true, UD: true},
	verbs.OpSendImm:         {Kind: Data, UsesReceive: true, Imm: true, Needs: verbs.FeatureSendImm, UC: true, UD: true},
	verbs.OpSendInvalidate:  {Kind: Data, UsesReceive: true, Invalidate: true},
	verbs.OpWrite:           {Kind: Data, UC: true},
	verbs.OpWriteImm:        {Kind: Data, UsesReceive: true, Imm: true, Needs: verbs.FeatureWriteImm, UC: true},
	verbs.OpRead:            {Kind: Read},
	verbs.OpFetchAdd:        {Kind: Atomic, Needs: verbs.FeatureAtomics},
	verbs.OpCmpSwap:         {Kind: Atomic, Needs: verbs.FeatureAtomics},
	verbs.OpMaskedFetchAdd:  {Kind: Atomic, Needs: verbs.FeatureMaskedAtomics},
	verbs.OpMaskedCmpSwap:   {Kind: Atomic, Needs: verbs.FeatureMaskedAtomics},
	verbs.OpLocalInvalidate: {Kind: Local, Invalidate: true, UC: true},
	verbs.OpBindMW:          {Kind: Local, Needs: verbs.FeatureMW, UC: true},
}

// Op describes an opcode. Nothing else may go by an opcode's number.
func Op(op verbs.Opcode) *Opcode { return &opcodes[op] }
