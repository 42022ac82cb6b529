package wiretest

import (
	"encoding/hex"
	"strings"
)

// Hex decodes hexadecimal digits, ignoring white space.
func Hex(s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		panic(err)
	}
	return b
}

// A Vector is an FPDU, with CRC, that did not come from this project's encoders.
// Vectors are never regenerated.
type Vector struct {
	Name    string
	Markers bool
	Offset  int // in the stream
	ULPDU   []byte
	FPDU    []byte
}

func zeros(n int) string { return strings.Repeat("00", n) }

// Vectors returns the FPDU vectors. The first two are figures of RFC 5044, the
// third is from a Chelsio adapter, and those named siw are what Linux 6.12 sends.
// The rest were worked out from the RFCs; Wireshark 4.0 accepts all but the last.
func Vectors() []Vector {
	const firstSend = "4143 00000000 00000000 00000001 00000000"
	hello := Send(1, []byte("hello"))
	one := Place{STag: 1, TO: 1}
	return []Vector{
		{"RFC 5044 figure 5", true, 0, Send(1, make([]byte, 24)),
			Hex("00000000 002a" + firstSend + zeros(24) + "52239983")},
		{"RFC 5044 figure 6", true, 492, Send(2, make([]byte, 24)),
			Hex("002a4143 00000000 00000000 00000002 00000000 00000014" + zeros(24) + "84925898")},
		{"Read RTR", false, 0, ReadRequest(1, one, 0, one),
			Hex(`002e4141 00000000 00000001 00000001 00000000 00000001 00000000 00000001
				00000000 00000001 00000000 00000001 7b84584a`)},
		{"siw Read Response", false, 0, ReadResponse(one, nil),
			Hex("000ec142 00000001 00000000 00000001 222083cc")},
		{"siw Write RTR", false, 0, Write(Place{STag: 1}, nil),
			Hex("000ec140 00000001 00000000 00000000 ebd34c5f")},
		{"Send", false, 0, hello,
			Hex("0017" + firstSend + "68656c6c 6f000000 b990b10c")},
		{"Immediate Data", false, 0, Untagged(OpImmediate, 0, 0, 2, 0, []byte{1, 2, 3, 4, 5, 6, 7, 8}),
			Hex("001a4148 00000000 00000000 00000002 00000000 01020304 05060708 a98a5e54")},
		{"FetchAdd", false, 0, FetchAdd(2, 7, Place{STag: 0x100, TO: 0x1000}, 5, 0),
			Hex(`0046414a 00000000 00000001 00000002 00000000 00000000 00000007 00000100 00000000 00001000
				00000000 00000005 00000000 00000000 00000000 00000000 ffffffff ffffffff 4717fcce`)},
		{"Atomic Response", false, 0, AtomicResponse(1, 7, 42),
			Hex("001e414b 00000000 00000003 00000001 00000000 00000007 00000000 0000002a 4d18fffb")},
		{"Terminate no buffer", false, 0, Terminate(Code{1, 2, 2}, hello, EchoUntagged),
			Hex("002a4147 00000000 00000002 00000001 00000000 1202c000 0017" + firstSend + "9b27256c")},
		{"Terminate CRC", false, 0, Terminate(Code{2, 0, 2}, nil, EchoNone),
			Hex("00164147 00000000 00000002 00000001 00000000 20020000 7fe42585")},
		{"siw Terminate no buffer", false, 0, Untagged(OpTerminate, 0, 2, 1, 0, Hex("21020300 0005"+firstSend)),
			Hex("002a4147 00000000 00000002 00000001 00000000 21020300 0005" + firstSend + "c5d505cb")},
		{"ends on a marker boundary", true, 0, Send(1, make([]byte, 484)),
			Hex("00000000 01f6" + firstSend + zeros(484) + "a09bb55b")},
		{"marker before the CRC", true, 0, Send(1, make([]byte, 488)),
			Hex("00000000 01fa" + firstSend + zeros(488) + "000001fc 38cf64e8")},
		{"several markers", true, 0, Send(1, make([]byte, 1000)),
			Hex("00000000 03fa" + firstSend + zeros(488) + "000001fc" + zeros(508) + "000003fc" + zeros(4) + "8bc3fa29")},
		{"marker between FPDUs", true, 512, Send(2, nil),
			Hex("00000000 00124143 00000000 00000000 00000002 00000000 7c71e5b4")},
	}
}

// ULPDU returns the ULPDU of the named vector.
func ULPDU(name string) []byte {
	for _, v := range Vectors() {
		if v.Name == name {
			return v.ULPDU
		}
	}
	panic("no vector is named " + name)
}

// RequestVector is a revision 2 Request for CRCs and a Read RTR, with IRD and
// ORD 16.
const RequestVector = "4d504120 49442052 65712046 72616d65 50020004 80104010"
