package check

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	maxRetries      = ib.MaxRetries
	maxServiceLevel = 15
	// RemoteAccess is the rights that a peer can be given.
	RemoteAccess = verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic
)

// Fabric fails with errors.ErrUnsupported on an iWARP device, which lacks what.
func Fabric(dev *verbs.DeviceAttr, what string) error {
	if dev.Transport != verbs.IWARP {
		return nil
	}
	return fmt.Errorf("%w: %s needs RoCE or InfiniBand, but device %s is iWARP; on the emulator, use --fabric roce (IWARP_FABRIC=roce)",
		errors.ErrUnsupported, what, dev.Name)
}

func qpType(dev *verbs.DeviceAttr, cfg *verbs.QPConfig) error {
	switch {
	case cfg.Type > verbs.UD:
		return Invalid("Type is %d, not RC, UC or UD", cfg.Type)
	case cfg.Type != verbs.UD && cfg.QKey != 0:
		return Invalid("QKey is set, but only a UD QP has one")
	case cfg.Type == verbs.RC:
		return nil
	case cfg.Type == verbs.UD:
		cfg.QKey = cmp.Or(cfg.QKey, verbs.DefaultQKey)
	}
	return Fabric(dev, "a "+cfg.Type.String()+" QP")
}

// EndpointQP refuses what only PD.CreateQP takes.
func EndpointQP(dev *verbs.DeviceAttr, cfg *verbs.QPConfig) error {
	if cfg.Type == verbs.RC && cfg.GID == (verbs.GIDEntry{}) {
		return nil
	}
	return first(Fabric(dev, "a QP with a Type or GID"),
		Invalid("an endpoint's QP is RC and has the endpoint's address; Type and GID are for PD.CreateQP"))
}

// Setup gives dev as it applies to rdma_cm's setup for a type of QP. The messages that
// ask for a UD QP's address have other room for private data.
func Setup(dev *verbs.DeviceAttr, kind verbs.QPType) *verbs.DeviceAttr {
	if kind != verbs.UD {
		return dev
	}
	ud := *dev
	ud.Limits.MaxConnectData, ud.Limits.MaxAcceptData, ud.Limits.MaxRejectData = 180, 136, 136
	return &ud
}

// QPNum checks that a QP's number fits the wire.
func QPNum(n uint32) error {
	if ib.QPN(n) > ib.MulticastQPN {
		return Invalid("the QP number %#x has more than 24 bits", n)
	}
	return nil
}

// Route fills in the defaults of r, and checks it and that peer has an address on port.
func Route(port *verbs.PortAttr, peer *verbs.QPAddr, r *verbs.Route) error {
	const hopLimit = 64
	r.HopLimit = cmp.Or(r.HopLimit, hopLimit)
	switch {
	case r.ServiceLevel > maxServiceLevel:
		return Invalid("ServiceLevel is %d, not 0 to %d", r.ServiceLevel, maxServiceLevel)
	case peer.GID != verbs.GID{}:
		return nil
	case port.LinkLayer == verbs.LinkEthernet:
		return Invalid("the peer's address has no GID, which RoCE needs")
	case peer.LID == 0:
		return Invalid("the peer's address has neither a LID nor a GID")
	}
	return nil
}

// Terms are verbs.QPParams in the numbers of the wire.
type Terms struct {
	verbs.Route
	MTU                       ib.MTU
	PSN                       ib.PSN
	Timeout                   ib.Timeout
	RNRTimer                  ib.RNRTimer
	RetryCount, RNRRetryCount uint8
	IRD, ORD                  int
	Access                    verbs.Access
}

// QPParams checks a connection by number from own to peer, and fills in its defaults.
func QPParams(dev *verbs.DeviceAttr, port *verbs.PortAttr, own, peer verbs.QPAddr, p verbs.QPParams) (t Terms, err error) {
	const timeout, rnrDelay = 67 * time.Millisecond, 640 * time.Microsecond
	err = first(
		Route(port, &peer, &p.Route), QPNum(peer.Num),
		count("PSN", &p.PSN, int(own.PSN), int(ib.MaxPSN)),
		count("IRD", &p.IRD, dev.Limits.MaxIRD, dev.Limits.MaxIRD),
		count("ORD", &p.ORD, dev.Limits.MaxORD, dev.Limits.MaxORD),
		count("RetryCount", &p.RetryCount, maxRetries, maxRetries),
		count("RNRRetryCount", &p.RNRRetryCount, maxRetries, maxRetries))
	t = Terms{
		Route: p.Route, PSN: ib.PSN(p.PSN), RetryCount: uint8(p.RetryCount), RNRRetryCount: uint8(p.RNRRetryCount),
		IRD: p.IRD, ORD: p.ORD, Access: RemoteAccess &^ p.Deny,
	}
	mtu := cmp.Or(p.MTU, min(port.MTU, cmp.Or(int(peer.MTU), port.MTU)))
	var okMTU, okDelay bool
	t.MTU, okMTU = ib.MTUOf(mtu)
	t.RNRTimer, okDelay = ib.RNRTimerOf(cmp.Or(p.RNRDelay, rnrDelay))
	okTimeout := p.Timeout == verbs.None
	if p.Timeout >= 0 {
		t.Timeout, okTimeout = ib.TimeoutOf(cmp.Or(p.Timeout, timeout))
	}
	switch {
	case err != nil:
	case ib.PSN(peer.PSN) > ib.MaxPSN:
		err = Invalid("the peer's PSN %#x has more than 24 bits", peer.PSN)
	case !okMTU || mtu > port.MTU:
		err = Invalid("the MTU is %d, but the port allows the powers of two from 256 to %d", mtu, port.MTU)
	case !okTimeout:
		err = Invalid("Timeout is %v, not None or up to %v", p.Timeout, ib.MaxTimeout.Duration())
	case !okDelay || p.RNRDelay < 0:
		err = Invalid("RNRDelay is %v, not 0 to %v", p.RNRDelay, ib.RNRTimer(0).Duration())
	case p.Deny&^RemoteAccess != 0:
		err = Invalid("Deny takes only remote rights, not %v", p.Deny)
	}
	return t, err
}

// ByNumber checks that a QP of the device can take call, which is Connect or Reset.
// standalone tells whether it is from PD.CreateQP.
func ByNumber(dev *verbs.DeviceAttr, standalone bool, call string) error {
	if err := Fabric(dev, call); err != nil || standalone {
		return err
	}
	return Invalid("%s is for a QP from PD.CreateQP, not an endpoint's", call)
}

// Connectable checks that a QP of the type, in the state, can be connected by number.
func Connectable(t verbs.QPType, state verbs.QPState) error {
	switch {
	case t == verbs.UD:
		return Invalid("a UD QP has no connection; give each request a Dest")
	case state != verbs.QPInit:
		return Invalid("the QP is in state %v; call Reset before connecting it again", state)
	}
	return nil
}

// Datagram checks the arguments of PD.CreateAHFrom.
func Datagram(wc *verbs.Completion, grh []byte) error {
	switch {
	case wc == nil || wc.Status != verbs.StatusOK || wc.Op != verbs.OpRecv || wc.QP == nil || wc.QP.Config().Type != verbs.UD:
		return Invalid("the completion is not of a datagram that was received")
	case wc.Source.HasGRH && len(grh) < verbs.GRHLen:
		return Invalid("the route header has %d bytes, not %d", len(grh), verbs.GRHLen)
	}
	return nil
}

// PickGID is the best entry that has the address, or for the zero address the best of
// all: RoCE v2 before v1, and then IPv4 before a global IPv6 address before the rest.
func PickGID(table []verbs.GIDEntry, gid verbs.GID) (best verbs.GIDEntry, ok bool) {
	rank := func(e verbs.GIDEntry) (r int) {
		switch addr := e.GID.Addr(); {
		case e.Type == verbs.GIDInfiniBand:
			return 0
		case addr.Is4():
			r = 2
		case !addr.IsLinkLocalUnicast():
			r = 1
		}
		if e.GID.Addr().IsLoopback() {
			r -= 3
		}
		if e.Type == verbs.GIDRoCEv2 {
			r += 8
		}
		return r
	}
	for _, e := range table {
		if (gid == verbs.GID{} || e.GID == gid) && (!ok || rank(e) > rank(best)) {
			best, ok = e, true
		}
	}
	return best, ok
}
