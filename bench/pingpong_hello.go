package bench

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/verbs"
)

// A PingPongAddress is what one end of a ping-pong announces in its private data.
type PingPongAddress struct {
	PSN    uint32
	Remote verbs.Remote
}

// A hello is the private data of a ping-pong, all little-endian:
//
//	0 lid   4 qpn   8 psn   12 rkey   16 vaddr   24
//
// The C program never reads lid and qpn, so our ends put their terms there. As
// one 64-bit word:
//
//	63..48 helloMagic   47 verify   46 client first   45..32 burst-1   31..0 size
//
// The C program leaves stack contents in that word. The magic is at the top
// because a pointer has zeros there.
type hello struct {
	PingPongAddress
	ours                bool // the rest is valid
	size, burst         int
	clientFirst, verify bool
}

const (
	helloLength = 24
	helloMagic  = 0xb19e
	clientPSN   = 0xaa
	serverPSN   = 0xbb

	helloVerify      = 1 << 47
	helloClientFirst = 1 << 46
)

func (h hello) bytes() []byte {
	terms := helloMagic<<48 | uint64(h.burst-1)<<32 | uint64(h.size)
	if h.verify {
		terms |= helloVerify
	}
	if h.clientFirst {
		terms |= helloClientFirst
	}
	b := binary.LittleEndian.AppendUint64(nil, terms)
	b = binary.LittleEndian.AppendUint32(b, h.PSN)
	b = binary.LittleEndian.AppendUint32(b, uint32(h.Remote.RKey))
	return binary.LittleEndian.AppendUint64(b, uint64(h.Remote.Addr))
}

func parseHello(b []byte) (h hello, err error) {
	if len(b) < helloLength {
		return h, fmt.Errorf("the peer is not a ping-pong: its private data has %d bytes, not %d", len(b), helloLength)
	}
	h.PSN = binary.LittleEndian.Uint32(b[8:])
	h.Remote.RKey = verbs.RKey(binary.LittleEndian.Uint32(b[12:]))
	h.Remote.Addr = verbs.Addr(binary.LittleEndian.Uint64(b[16:]))
	if terms := binary.LittleEndian.Uint64(b); terms>>48 == helloMagic && uint32(terms) <= MaxPingPongSize {
		h.ours = true
		h.size, h.burst = int(uint32(terms)), int(terms>>32%MaxPingPongBurst)+1
		h.clientFirst, h.verify = terms&helloClientFirst != 0, terms&helloVerify != 0
	}
	return h, nil
}

func (pp *pingPong) hello() hello {
	h := hello{
		PingPongAddress: PingPongAddress{PSN: serverPSN, Remote: pp.endMark.Remote()},
		ours:            true,
		size:            pp.cfg.Size,
		burst:           pp.cfg.Burst,
		clientFirst:     pp.cfg.ClientFirst,
		verify:          pp.cfg.Verify,
	}
	if pp.client {
		h.PSN = clientPSN
	}
	return h
}

func (pp *pingPong) params() verbs.ConnParams {
	return verbs.ConnParams{PrivateData: pp.hello().bytes(), IRD: 1, ORD: 1}
}

// checkHello takes the peer's private data, and refuses terms that differ from ours.
func (pp *pingPong) checkHello(peer verbs.Peer) (err error) {
	if pp.peer, err = parseHello(peer.PrivateData); err != nil {
		return err
	}
	switch theirs := pp.peer; {
	case !theirs.ours && pp.cfg.Verify:
		return errors.New("--verify needs iwarp at both ends, and the peer is another ping-pong")
	case !theirs.ours:
		return nil
	case theirs.size != pp.cfg.Size:
		return sizeError(int64(theirs.size), pp.cfg.Size)
	case theirs.burst != pp.cfg.Burst:
		return fmt.Errorf("the peer sends bursts of %d, and we of %d; give both ends the same -t", theirs.burst, pp.cfg.Burst)
	case theirs.clientFirst != pp.cfg.ClientFirst:
		return errors.New("the ends differ on who sends first; give -n to both or to neither")
	case theirs.verify != pp.cfg.Verify:
		return errors.New("only one end checks payloads; give --verify to both or to neither")
	}
	return nil
}

func sizeError(theirs int64, ours int) error {
	relation := "smaller"
	if theirs > int64(ours) {
		relation = "larger"
	}
	return fmt.Errorf("the peer's size is %s than ours, %d bytes against %d; give both ends the same -s", relation, theirs, ours)
}
