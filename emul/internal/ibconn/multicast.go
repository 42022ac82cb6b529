package ibconn

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/verbs"
)

// A sender cannot know a group's members without a daemon. So multicast goes by UDP to
// loopback's broadcast address, where every device of the host that has members listens.
var broadcast = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 255, 255, 255}), 20000+ib.RoCEv2Port)

// multicast is a device's part in all groups.
type multicast struct {
	members map[verbs.GID][]*QP
	in, out net.Conn
	buf     []byte
}

func (d *Device) canMulticast() error {
	if d.cfg.Host.Kind == link.Goroutines || !sock.HasNative {
		return fmt.Errorf("%w: multicast needs Linux, and the host's own network", errors.ErrUnsupported)
	}
	return d.life.Err()
}

// Join has a UD QP get the datagrams of a group.
func (q *QP) Join(group verbs.GID) (err error) {
	d, m := q.dev, &q.dev.multicast
	if m.in == nil {
		if err = d.canMulticast(); err != nil {
			return err
		}
		in, err := sock.ListenSharedUDP(broadcast)
		if err != nil {
			return err
		}
		m.in, m.members = in, map[verbs.GID][]*QP{}
		d.cfg.Host.Go(func() { d.receiveMulticast(in) })
	}
	if !slices.Contains(m.members[group], q) {
		m.members[group] = append(m.members[group], q)
	}
	return nil
}

// Leave undoes Join.
func (q *QP) Leave(group verbs.GID) error {
	m := &q.dev.multicast
	i := slices.Index(m.members[group], q)
	if i < 0 {
		return check.Invalid("the QP is not a member")
	}
	if m.members[group] = slices.Delete(m.members[group], i, i+1); len(m.members[group]) == 0 {
		delete(m.members, group)
	}
	return nil
}

func (m *multicast) leaveAll(q *QP) {
	for group, members := range m.members {
		if slices.Contains(members, q) {
			_ = q.Leave(group) // it is a member
		}
	}
}

func (m *multicast) close() {
	for _, c := range [...]net.Conn{m.in, m.out} {
		if c != nil {
			_ = c.Close() // nothing is buffered
		}
	}
}

func (q *QP) sendMulticast(r *workq.Request, to dest) {
	m, x := &q.dev.multicast, &q.scratch
	err := q.dev.canMulticast()
	if err == nil && m.out == nil {
		m.out, err = sock.Marked(nil, func(control sock.Control) (net.Conn, error) {
			return (&net.Dialer{Control: control, LocalAddr: &net.UDPAddr{IP: loopback.AsSlice()}}).Dial("udp4", broadcast.String())
		})
	}
	var p ib.Packet
	n := q.unreliablePacket(&p, r, to)
	if err == nil {
		x.parts, err = q.Gather(x.parts[:0], &x.held, r, 0, n)
	}
	if err == nil {
		m.buf = p.AppendHeaders(append(m.buf[:0], q.envelope[:]...), n)
		for _, part := range x.parts {
			m.buf = append(m.buf, part...)
		}
		m.buf = append(m.buf, zeros[:ib.Pad(n)]...)
		_, err = m.out.Write(m.buf)
	}
	if q.unpin(); err != nil {
		q.failRequest(r, verbs.StatusLocalOperation, err)
		return
	}
	count(&q.Sent, &p, n, len(m.buf))
	q.framed(r, n)
	q.complete()
}

func (d *Device) receiveMulticast(c *net.UDPConn) {
	var e ib.Envelope
	var p ib.Packet
	for buf := make([]byte, 2*PortMTU.Bytes()); ; {
		n, err := c.Read(buf)
		if err != nil {
			return
		}
		if e.Parse(buf[:n], &p) != nil || p.Opcode.Service() != ib.UD || p.DestQP != ib.MulticastQPN {
			continue
		}
		d.mu.Lock()
		for _, q := range d.multicast.members[e.Dest] {
			if q.state >= verbs.QPReadyToReceive && q.state != verbs.QPError {
				count(&q.Received, &p, len(p.Payload), n)
				q.onDatagram(&e, &p)
			}
		}
		d.mu.Unlock()
	}
}
