package link

import (
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/mpa"
)

// InboxBytes is four of the largest FPDUs that a sender may make.
const InboxBytes = 256 << 10

// An InboxBuffer is what an Inbox borrows while it has bytes.
type InboxBuffer struct {
	bytes  [InboxBytes]byte
	Vector sock.Vector
}

// An Inbox is the bytes of a stream that have arrived and not been handled: Buf[From:To].
type Inbox struct {
	Buf      []byte
	From, To int
	Borrowed *InboxBuffer
}

// Unread is those bytes.
func (in *Inbox) Unread() []byte { return in.Buf[in.From:in.To] }

// Space returns where to read to, in a buffer that any FPDU fits in.
func (in *Inbox) Space(spare *FreeList[InboxBuffer]) []byte {
	if in.Borrowed == nil {
		in.Borrowed = spare.Get()
		in.Buf = in.Borrowed.bytes[:]
	}
	if in.From == in.To {
		in.From, in.To = 0, 0
	} else if len(in.Buf)-in.From < mpa.MaxFPDU {
		in.From, in.To = 0, copy(in.Buf, in.Unread())
	}
	return in.Buf[in.To:]
}

// Release gives back the buffer, and with it any unread bytes.
func (in *Inbox) Release(spare *FreeList[InboxBuffer]) {
	if in.Borrowed != nil {
		spare.Put(in.Borrowed)
		*in = Inbox{}
	}
}
