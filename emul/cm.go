package emul

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// What a layer that imitates rdma_cm needs on RoCE and InfiniBand, beyond package verbs.

// firstMulticastLID stands for every group, since only the GID counts here.
const firstMulticastLID = 0xC000

func fabricEndpoint(ep verbs.Endpoint, what string) (*endpoint, error) {
	end, err := own[anyEndpoint](nil, "the endpoint", ep)
	if err != nil {
		return nil, err
	}
	return end.base(), check.Fabric(&end.device().attr, what)
}

// AttachNumber is [AttachUnmanaged] for a setup that carries no QP's packets. The peer
// is told the given type, number and Q_Key, which need not be any QP's. Many endpoints
// can so give out the address of one UD QP.
func AttachNumber(ep verbs.Endpoint, kind verbs.QPType, num uint32, key verbs.QKey) error {
	e, err := fabricEndpoint(ep, "a connection without a QP")
	if err = cmp.Or(err, check.QPNum(num)); err == nil {
		err = e.attachNumber(kind, num, key)
	}
	if err != nil {
		return fmt.Errorf("attach QP number: %w", err)
	}
	return nil
}

// attachNumber makes a QP that nobody else can reach, to hold the connection.
func (e *endpoint) attachNumber(kind verbs.QPType, num uint32, key verbs.QKey) (err error) {
	var made []io.Closer
	defer func() {
		if err != nil {
			closeBackward(made)
		}
	}()
	domain, err := e.dev.AllocPD()
	if err != nil {
		return err
	}
	made = append(made, domain)
	queue, err := e.dev.CreateCQ(verbs.CQConfig{Depth: 2})
	if err != nil {
		return err
	}
	made = append(made, queue)
	q, err := newQP(e.dev, domain, verbs.QPConfig{Type: kind, QKey: key, SendCQ: queue, RecvCQ: queue, SendDepth: 1, RecvDepth: 1}, forEndpoint)
	if err != nil {
		return err
	}
	made = append(made, q)
	if err = e.attach(q, true); err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.standIn, e.announced = made, ib.QPN(num)
	}
	return err
}

func closeBackward(objects []io.Closer) {
	for _, o := range slices.Backward(objects) {
		_ = o.Close() // only the later ones used it
	}
}

// SetAckTimeout sets QPAttr.Timeout for the QP of an endpoint that has yet to connect.
func SetAckTimeout(ep verbs.Endpoint, timeout uint8) error {
	e, err := fabricEndpoint(ep, "an acknowledgement timeout")
	if err != nil {
		return err
	}
	if ib.Timeout(timeout) > ib.MaxTimeout {
		return check.Invalid("the acknowledgement timeout is %d, but the most is %d", timeout, ib.MaxTimeout)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err = e.usable(); err == nil {
		e.ackTimeout.Store(uint32(timeout))
	}
	return err
}

// KeepQP has the QP of an endpoint that has yet to connect outlast its peer, as under
// librdmacm. The endpoint is then done, but the QP is flushed only by Disconnect, or when a
// request has found no answer.
func KeepQP(ep verbs.Endpoint) error {
	e, err := fabricEndpoint(ep, "a QP that outlasts its connection")
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err = e.usable(); err == nil {
		e.keepsQP = true
	}
	return err
}

// Decline rejects a request as if nobody listened, for a listener that is for another
// type of QP or address family.
func Decline(ep verbs.PassiveEndpoint) error {
	e, err := own[*passive](nil, "the endpoint", ep)
	if err != nil {
		return err
	}
	if r, ok := e.request.(*fabricRequest); ok {
		r.declined.Store(true)
	}
	return e.Close()
}

// Establish is rdma_establish: an unmanaged active endpoint tells its peer that the QP
// is ready. On a passive one it is rdma_notify, and ends the wait for that.
func Establish(ep verbs.Endpoint) error {
	e, err := fabricEndpoint(ep, "a third step of setup")
	if err != nil {
		return err
	}
	e.mu.Lock()
	q, connected := e.qp, e.terms != nil
	e.mu.Unlock()
	if !connected || q == nil {
		return check.Invalid("the endpoint is not connected")
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, ok := ep.(*active); ok && q.ep == e && !e.isEstablished() {
		q.fabric.Confirm()
	}
	e.setEstablished()
	return nil
}

// Established is closed when a setup on RoCE or InfiniBand is over. That is at the end
// of Connect or Accept, unless the active side has to call [Establish].
func Established(ep verbs.Endpoint) <-chan struct{} {
	end, err := own[anyEndpoint](nil, "the endpoint", ep)
	if err != nil {
		return nil
	}
	return end.base().established
}

func (e *endpoint) isEstablished() bool {
	select {
	case <-e.established:
		return true
	default:
		return false
	}
}

// setEstablished needs the QP's lock.
func (e *endpoint) setEstablished() {
	if !e.isEstablished() {
		close(e.established)
	}
}

// NeededAttrs is what [ModifyQP] needs to take a QP one step toward QPReadyToSend.
func NeededAttrs(kind verbs.QPType, to verbs.QPState) (QPAttrMask, error) {
	if kind > verbs.UD || to < verbs.QPInit || to > verbs.QPReadyToSend {
		return 0, check.Invalid("the state is %v, not INIT, RTR or RTS", to)
	}
	need, _, _ := stepOf(kind, to-1, to)
	return need | AttrState, nil
}

// RouteOf gives the way from an endpoint's address to its peer's. The device gains a
// GID for that address if it has none.
func RouteOf(ep verbs.Endpoint) (AHAttr, error) {
	e, err := fabricEndpoint(ep, "a route")
	if err != nil {
		return AHAttr{}, err
	}
	local := e.LocalAddr().Addr()
	if local.IsLoopback() { // any other has been learned
		_, err = e.dev.gidOf(local)
	}
	return e.dev.routeBetween(local, e.remote.Addr()), err
}

// routeBetween gives the way between two addresses of rdma_cm.
func (d *device) routeBetween(local, remote netip.Addr) AHAttr {
	const hopLimit = 64
	if d.lid != 0 && local.IsLoopback() {
		local = ibconn.GIDOf(d.lid).Addr()
	}
	source, ok := check.PickGID(d.fabric.GIDs(), local.As16())
	if !ok {
		source, _ = d.source(verbs.GIDEntry{})
	}
	peer := verbs.QPAddr{GID: remote.As16(), LID: d.lid}
	if d.lid != 0 && remote.IsLoopback() {
		peer.GID = ibconn.GIDOf(d.lid)
	}
	return d.routeTo(source, peer, verbs.Route{HopLimit: hopLimit})
}

// GroupRoute gives the way from a local address to the group that rdma_cm makes of an
// IP address. Its GID is the one for [JoinMulticast].
func GroupRoute(dev verbs.Device, local, group netip.Addr) (AHAttr, error) {
	d, err := own[*device](nil, "the device", dev)
	if err == nil {
		err = check.Fabric(&d.attr, "multicast")
	}
	switch {
	case err != nil:
		return AHAttr{}, err
	case !group.IsMulticast():
		return AHAttr{}, check.Invalid("%v is not a multicast address", group)
	case d.lid == 0 && local.Is4() != group.Is4():
		return AHAttr{}, check.Invalid("one of %v and %v is IPv4 and the other IPv6", local, group)
	}
	route := d.routeBetween(local, group)
	if d.lid == 0 {
		return route, nil
	}
	// RFC 4391 §4, with the default partition.
	if route.LID = firstMulticastLID; group.Is4() {
		a := group.As4()
		route.GID = verbs.GID{0xFF, 0x12, 0x40, 0x1B, 0xFF, 0xFF, 12: a[0] & 0x0F, a[1], a[2], a[3]}
	} else {
		copy(route.GID[:], []byte{0xFF, 0x12, 0x60, 0x1B, 0xFF, 0xFF})
	}
	return route, nil
}
