package ibconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/internal/ring"
	"github.com/goiwarp/iwarp/verbs"
)

// A QP's number is a TCP port and a slot, so that it leads to its process with no daemon.
const (
	slotBits = 8
	// FirstRoutedQPN is that of the first port that is not privileged. Lower numbers
	// lead nowhere.
	FirstRoutedQPN ib.QPN = 1024 << slotBits
	// reserve is how many other numbers are given out before a free one is used again.
	reserve = 64
)

// numbers holds a device's shared QPs.
type numbers struct {
	blocks map[ib.QPN]*[1 << slotBits]*QP // by port
	free   ring.Queue[ib.QPN]
}

func portOf(n ib.QPN) uint16 { return uint16(n >> slotBits) }

func (ns *numbers) find(n ib.QPN) *QP {
	if block := ns.blocks[n>>slotBits]; block != nil {
		return block[uint8(n)]
	}
	return nil
}

func (ns *numbers) addBlock(port uint16) {
	if ns.blocks == nil {
		ns.blocks = map[ib.QPN]*[1 << slotBits]*QP{}
	}
	ns.blocks[ib.QPN(port)] = new([1 << slotBits]*QP)
	for n := ib.QPN(port) << slotBits; portOf(n) == port && n != ib.MulticastQPN; n++ {
		*ns.free.Push() = n
	}
}

func (ns *numbers) release(n ib.QPN) {
	ns.blocks[n>>slotBits][uint8(n)] = nil
	*ns.free.Push() = n
}

// number gives a QP a number by which peers can find it.
func (d *Device) number(q *QP) error {
	d.listenMu.Lock()
	defer d.listenMu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	ns := &d.numbers
	if ns.free.Len() <= reserve {
		d.mu.Unlock()
		port, err := d.openBlock()
		if d.mu.Lock(); err != nil {
			return fmt.Errorf("listen for the QP's peers: %w", err)
		}
		ns.addBlock(port)
	}
	q.num = *ns.free.At(0)
	ns.free.Pop()
	ns.blocks[q.num>>slotBits][uint8(q.num)] = q
	return nil
}

// openBlock listens on one port of all the device's addresses.
func (d *Device) openBlock() (port uint16, err error) {
	// A port that is free on the first address may be taken on another.
	for range 16 {
		if port, err = d.listen(d.addresses, []uint16{0}); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return port, err
}

// listenOn adds an address to every block.
func (d *Device) listenOn(addr netip.Addr) error {
	var ports []uint16
	for port := range d.numbers.blocks { // which changes only under listenMu
		ports = append(ports, uint16(port))
	}
	if _, err := d.listen([]netip.Addr{addr}, ports); err != nil {
		return fmt.Errorf("listen on %v: %w", addr, err)
	}
	d.addresses = append(d.addresses, addr)
	return nil
}

// listen opens each port on each address, or none. A port of 0 is chosen once, and returned.
func (d *Device) listen(addresses []netip.Addr, ports []uint16) (port uint16, err error) {
	if d.life.Err() != nil {
		return 0, fmt.Errorf("the provider is %w", verbs.ErrClosed)
	}
	var opened []net.Listener
	for _, port = range ports {
		for _, addr := range addresses {
			ln, err := d.cfg.Network.Listen(netip.AddrPortFrom(addr, port))
			if err == nil {
				if opened, port = append(opened, ln), link.AddrPort(ln.Addr()).Port(); port < portOf(FirstRoutedQPN) {
					err = fmt.Errorf("the network gave port %d, but a QP needs one from %d up", port, portOf(FirstRoutedQPN))
				}
			}
			if err != nil {
				for _, ln := range opened {
					_ = ln.Close() // it has accepted nothing
				}
				return 0, err
			}
		}
	}
	for _, ln := range opened {
		a := &link.Acceptor{Listener: ln, Timeout: d.cfg.HandshakeTimeout, MaxPending: d.cfg.MaxHandshakes, Logger: d.cfg.Logger}
		a.Admit = func(conn net.Conn) func(context.Context) {
			return func(ctx context.Context) {
				if err := d.accept(ctx, conn); err != nil && d.life.Err() == nil {
					d.cfg.Dropped(link.AddrPort(ln.Addr()), link.AddrPort(conn.RemoteAddr()), err)
				}
			}
		}
		a.Start()
		d.acceptors = append(d.acceptors, a)
	}
	return port, nil
}
