package rdmap_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

// mailbox is memory with one receive buffer and no STags.
type mailbox [8]byte

func (m *mailbox) Tagged(ddp.STag) (ddp.Buffer, rdmap.Rights, bool) { return ddp.Buffer{}, 0, false }
func (m *mailbox) Receive() (uint32, bool)                          { return uint32(len(m)), true }
func (m *mailbox) Invalidate(ddp.STag) error                        { return errors.ErrUnsupported }

// A Stream takes one Send, and answers a longer one with a Terminate.
func Example() {
	var sender, receiver rdmap.Stream
	var box mailbox
	sender.Init(mpa.Terms{Initiator: true}, new(mailbox))
	receiver.Init(mpa.Terms{}, &box)

	for _, text := range []string{"hello", "hello again"} {
		m := sender.Send(rdmap.OpSend, 0, uint32(len(text)))
		ulpdu := append(m.AppendHeader(nil, len(text)), text...)

		var seg rdmap.Segment
		if fault, ok := errors.AsType[*rdmap.Fault](receiver.Check(&seg, ulpdu, len(ulpdu))); ok {
			fmt.Printf("Terminate %.4x: %v\n", fault.Terminate.Append(nil), fault)
			break
		}
		copy(box[seg.Offset:], ulpdu[seg.Header.Len():])
		event, err := receiver.Commit(&seg, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%v: %s\n", seg.Op, box[:event.Length])
	}
	// Output:
	// Send: hello
	// Terminate 1205c000: the peer's Send has at least 11 bytes, too long for a receive of 8
}
