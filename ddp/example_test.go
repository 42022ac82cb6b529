package ddp_test

import (
	"fmt"
	"log"

	"github.com/goiwarp/iwarp/ddp"
)

// A tagged message is cut into segments, and the receiver checks each against
// its buffer, which is too short for the last.
func Example() {
	m := ddp.Message{Header: ddp.Header{Tagged: true, Version: ddp.Version, STag: 7, TO: 0x1000}, Left: 300}
	buffer := ddp.Buffer{Base: 0x1000, Len: 256}

	for !m.Header.Last {
		n := m.Fit(128)
		segment := append(m.AppendHeader(nil, n), make([]byte, n)...)

		var h ddp.Header
		payload, err := h.Parse(segment)
		if err != nil {
			log.Fatal(err)
		}
		offset, err := buffer.Locate(h.TO, uint32(len(payload)))
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Println(len(payload), "bytes at offset", offset)
	}
	// Output:
	// 114 bytes at offset 0
	// 114 bytes at offset 114
	// a tagged segment fell outside its buffer
}
