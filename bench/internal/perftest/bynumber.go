package perftest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/verbs"
)

// A Path holds the settings of QPs that connect by number.
type Path struct {
	// Params has no depths, and its MTU is an upper bound.
	Params   verbs.QPParams
	GIDIndex *int
	IPv6     bool
	DestLID  verbs.LID
}

// RunByNumber runs one end of an RDMA test as perftest does without -R: the control
// protocol is on conn, which the caller closes, and the QPs connect by number.
func RunByNumber(ctx context.Context, cfg Config, client bool, dev verbs.Device, conn *net.TCPConn) error {
	return runSession(ctx, cfg, client, &numberConnector{dev: dev, conn: conn, path: cfg.Path})
}

// A numberConnector makes QPs that the script's first addresses connect.
type numberConnector struct {
	dev  verbs.Device
	conn *net.TCPConn
	path Path
	gid  verbs.GIDEntry
}

func (c *numberConnector) control(context.Context) (*controlConn, error) {
	attr := c.dev.Attr()
	if attr.Transport == verbs.IWARP {
		return nil, errkind.Invalid(fmt.Errorf("device %s is iWARP, which connects only with rdma_cm", attr.Name))
	}
	port, err := c.dev.Port()
	if err != nil {
		return nil, err
	}
	if port.State != verbs.PortActive {
		return nil, fmt.Errorf("port %d of device %s is %v, not active", attr.Port, attr.Name, port.State)
	}
	pd, err := c.dev.AllocPD()
	if err != nil {
		return nil, err
	}
	socket := control.NewSocket(c.conn)
	return &controlConn{
		link: socket, ending: socket, pd: pd, byNumber: true, mtu: min(cmp.Or(c.path.Params.MTU, port.MTU), port.MTU),
		close: func() error { socket.Close(); return pd.Close() },
	}, nil
}

func (c *numberConnector) data(_ context.Context, s *connSet) (err error) {
	if len(s.conns) == 0 {
		if c.gid, err = c.pickGID(s.ctl.Stock); err != nil {
			return err
		}
		s.ctl.NoGID = s.ctl.Stock && c.path.GIDIndex == nil && s.attr.Transport == verbs.InfiniBand
	}
	dc, cfg := &dataConn{index: uint64(len(s.conns))}, s.qpConfig()
	cfg.Type, cfg.GID = s.cfg.Type, c.gid
	if dc.qp, err = s.pd.CreateQP(cfg); err != nil {
		return err
	}
	s.add(dc)
	return s.allocateMemory(dc)
}

// pickGID takes the entry of the address that reached the peer, unless -x names one.
func (c *numberConnector) pickGID(stock bool) (verbs.GIDEntry, error) {
	table, err := c.dev.GIDs()
	if err != nil {
		return verbs.GIDEntry{}, err
	}
	if index := c.path.GIDIndex; index != nil {
		i := slices.IndexFunc(table, func(e verbs.GIDEntry) bool { return e.Index == *index })
		if i < 0 {
			return verbs.GIDEntry{}, errkind.Invalid(fmt.Errorf(
				"device %s has no GID at index %d (-x); \"iwarp devices\" lists them", c.dev.Attr().Name, *index))
		}
		return table[i], nil
	}
	infiniBand := c.dev.Attr().Transport == verbs.InfiniBand
	local := c.conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
	if stock && infiniBand { // perftest goes by the LID
		local = netip.Addr{}
	}
	gid, err := c.dev.GIDFor(local)
	if err != nil { // the control connection may be on another network than the device
		gid, err = c.dev.GIDFor(netip.Addr{})
	}
	// perftest takes an IPv4 GID unless it is given --ipv6, whatever its socket is on.
	if err != nil || infiniBand || !stock && !c.path.IPv6 || gid.GID.Addr().Is6() == c.path.IPv6 {
		return gid, err
	}
	return otherIPVersion(table, gid), nil
}

// otherIPVersion finds the entry that is like gid but for its IP version, or else gives gid.
func otherIPVersion(table []verbs.GIDEntry, gid verbs.GIDEntry) verbs.GIDEntry {
	best := gid
	for _, e := range table {
		alike := e.Type == gid.Type && e.Interface == gid.Interface && e.GID.Addr().Is4() != gid.GID.Addr().Is4()
		if alike && (best == gid || best.GID.Addr().IsLinkLocalUnicast()) {
			best = e
		}
	}
	return best
}

// address is what the peer is told of dc.
func (s *connSet) address(dc *dataConn) control.Address {
	return control.Address{Memory: dc.advertised.Remote(), QP: dc.qp.Addr(), Reads: s.readDepth()}
}

// join takes what the peer said of dc's counterpart, and connects the two if they are not yet.
func (s *connSet) join(dc *dataConn, peer control.Address) (err error) {
	if dc.peer = peer.Memory; dc.ep != nil || dc.peerQP.Num != 0 {
		return nil
	}
	if mine := dc.qp.Addr().GID; s.attr.Transport == verbs.RoCE && mine.Addr().Is4() != peer.QP.GID.Addr().Is4() {
		return fmt.Errorf("the GID is %v here and %v at the peer, but both must be IPv4 or both IPv6: choose them with -x",
			mine.Addr(), peer.QP.GID.Addr())
	}
	params := s.cfg.Path.Params
	dc.peerQP = peer.QP
	dc.peerQP.LID = cmp.Or(s.cfg.Path.DestLID, peer.QP.LID)
	if s.cfg.Type == verbs.UD {
		dc.dest.Num = peer.QP.Num
		dc.dest.AH, err = s.pd.CreateAH(dc.peerQP, verbs.AHConfig{GID: dc.qp.Config().GID, Route: params.Route})
		return err
	}
	if params.MTU = s.ctl.MTU; s.cfg.Type == verbs.RC {
		dc.info = verbs.ConnInfo{IRD: s.readDepth(), ORD: min(s.readDepth(), peer.Reads)}
		dc.canRead = dc.info.ORD > 0
		params.IRD, params.ORD = dc.info.IRD, cmp.Or(dc.info.ORD, verbs.None)
	}
	return dc.qp.Connect(dc.peerQP, params)
}

// fitDatagrams keeps the sizes of a UD test within the path's MTU.
func (c *Config) fitDatagrams(mtu int) error {
	switch {
	case c.Type != verbs.UD || c.Size <= mtu:
		return nil
	case !c.AllSizes && !c.DefaultSize:
		return errkind.Invalid(fmt.Errorf("the size (-s) is %d, but a datagram (-c UD) holds at most the path's MTU of %d", c.Size, mtu))
	}
	c.Size = mtu
	c.Sizes = append(slices.DeleteFunc(slices.Clone(c.Sizes), func(size int) bool { return size >= mtu }), mtu)
	return nil
}
