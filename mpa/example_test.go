package mpa_test

import (
	"fmt"
	"log"

	"github.com/goiwarp/iwarp/mpa"
)

// Two sides agree on terms, and one frames a ULPDU for the other.
func Example() {
	initiator := mpa.Offer{Revision: 2, CRC: true, RTR: mpa.RTRRead, IRD: 16, ORD: 16}
	responder := mpa.Offer{Revision: 2, IRD: 4, ORD: 4}

	request := initiator.Request(nil)
	if err := responder.CheckRequest(&request); err != nil {
		log.Fatal(err)
	}
	reply, theirs := responder.Reply(&request, nil)
	ours, err := initiator.Conclude(&reply)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("CRC %t, RTR %v, ORD %d\n", ours.CRC, ours.RTR, ours.ORD)

	enc := mpa.Encoder{CRC: ours.CRC, Markers: ours.SendMarkers}
	stream := enc.Append(nil, []byte("hello"))

	dec := mpa.Decoder{CRC: theirs.CRC, Markers: theirs.RecvMarkers}
	ulpdu, n, err := dec.Next(stream)
	fmt.Printf("%q in %d bytes, error %v\n", ulpdu, n, err)
	// Output:
	// CRC true, RTR read, ORD 4
	// "hello" in 12 bytes, error <nil>
}
