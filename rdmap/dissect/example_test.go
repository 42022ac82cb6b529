package dissect_test

import (
	"fmt"
	"log"
	"os"

	"github.com/google/gopacket"

	"github.com/goiwarp/iwarp/rdmap/dissect"
)

func ExampleDecode() {
	file, err := os.Open("../../testdata/captures/siw/terminate.pcap")
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()

	totals, err := dissect.Decode(file, func(e dissect.Event) error {
		if m, ok := e.(*dissect.Message); ok && m.Terminate != nil {
			fmt.Printf("packet %d, from %v: %v\n", m.Packet, m.Src, m.Terminate)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(totals.Messages, "messages,", totals.Problems, "problems")
	// Output:
	// packet 10, from 192.0.2.1:37312: a message found no receive posted: Send with MSN 1
	// 4 messages, 0 problems
}

func ExampleMPA() {
	tcpPayload := []byte("\x00\x17\x41\x43\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00hello\x00\x00\x00\xb9\x90\xb1\x0c")
	packet := gopacket.NewPacket(tcpPayload, dissect.LayerTypeMPA, gopacket.Default)

	fmt.Println("CRC matches:", packet.Layer(dissect.LayerTypeMPA).(*dissect.MPA).CRCMatches)
	fmt.Println("MSN:", packet.Layer(dissect.LayerTypeDDP).(*dissect.DDP).Header.MSN)
	message := packet.Layer(dissect.LayerTypeRDMAP).(*dissect.RDMAP)
	fmt.Printf("%v: %s\n", message.Opcode, message.Payload)
	// Output:
	// CRC matches: true
	// MSN: 1
	// Send: hello
}
