package emul

import (
	"fmt"
	"strings"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// QPAttr is a QP's attributes on RoCE and InfiniBand, as in struct ibv_qp_attr. It is
// for layers that imitate libibverbs; Go programs use [verbs.QP.Connect].
type QPAttr struct {
	State, CurrentState verbs.QPState
	NotifyDrained       bool // QPSendDrain is to raise EventQPDrained
	Draining            bool // only from QueryQP
	Access              verbs.Access
	// These are the numbers of the wire, and not times.
	Timeout, RetryCount, RNRRetryCount, RNRTimer uint8

	QKey             verbs.QKey
	DestQP           uint32
	RecvPSN, SendPSN verbs.PSN
	PKeyIndex, Port  int
	MTU              int // in bytes
	IRD, ORD         int // max_dest_rd_atomic and max_rd_atomic
	Route            AHAttr
}

// A QPAttrMask says which fields of a QPAttr count.
type QPAttrMask uint32

// The bits are those of enum ibv_qp_attr_mask.
const (
	AttrState QPAttrMask = 1 << iota
	AttrCurrentState
	AttrNotifyDrained
	AttrAccess
	AttrPKeyIndex
	AttrPort
	AttrQKey
	AttrRoute
	AttrMTU
	AttrTimeout
	AttrRetryCount
	AttrRNRRetryCount
	AttrRecvPSN
	AttrORD
	AttrAlternatePath // taken where verbs allows it, and without effect
	AttrRNRTimer
	AttrSendPSN
	AttrIRD
	AttrMigration // likewise
	attrCapabilities
	AttrDestQP
)

// String gives the names of libibverbs.
func (m QPAttrMask) String() string {
	var have []string
	for i, name := range strings.Fields(`STATE CUR_STATE EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS PKEY_INDEX PORT QKEY AV PATH_MTU TIMEOUT
		RETRY_CNT RNR_RETRY RQ_PSN MAX_QP_RD_ATOMIC ALT_PATH MIN_RNR_TIMER SQ_PSN MAX_DEST_RD_ATOMIC PATH_MIG_STATE CAP DEST_QPN`) {
		if m&(1<<i) != 0 {
			have, m = append(have, "IBV_QP_"+name), m&^(1<<i)
		}
	}
	if m != 0 {
		have = append(have, fmt.Sprintf("%#x", uint32(m)))
	}
	return strings.Join(have, "|")
}

// attrsOf is the attributes that each type of QP has at all.
var attrsOf = func() (of [3]QPAttrMask) {
	of[verbs.UD] = AttrState | AttrCurrentState | AttrNotifyDrained | AttrPKeyIndex | AttrPort | AttrSendPSN
	of[verbs.UC] = of[verbs.UD] | AttrAccess | AttrRoute | AttrMTU | AttrDestQP | AttrRecvPSN | AttrAlternatePath | AttrMigration
	of[verbs.RC] = of[verbs.UC] | AttrTimeout | AttrRetryCount | AttrRNRRetryCount | AttrRNRTimer | AttrIRD | AttrORD
	of[verbs.UD] |= AttrQKey
	return of
}()

// stepOf gives the attributes that a change of state needs and those that it may have,
// as ibv_modify_qp(3) and InfiniBand §11.2.4.2 list them.
func stepOf(t verbs.QPType, from, to verbs.QPState) (need, may QPAttrMask, ok bool) {
	const (
		initial = AttrPKeyIndex | AttrPort | AttrAccess | AttrQKey
		running = AttrCurrentState | AttrAccess | AttrQKey | AttrAlternatePath | AttrMigration | AttrRNRTimer
		retries = AttrTimeout | AttrRetryCount | AttrRNRRetryCount
	)
	switch step := [2]verbs.QPState{from, to}; step {
	case [2]verbs.QPState{verbs.QPReset, verbs.QPInit}:
		need = initial
	case [2]verbs.QPState{verbs.QPInit, verbs.QPInit}:
		may = initial
	case [2]verbs.QPState{verbs.QPInit, verbs.QPReadyToReceive}:
		need = AttrRoute | AttrMTU | AttrDestQP | AttrRecvPSN | AttrIRD | AttrRNRTimer
		may = initial&^AttrPort | AttrAlternatePath
	case [2]verbs.QPState{verbs.QPReadyToReceive, verbs.QPReadyToSend}:
		need, may = AttrSendPSN|retries|AttrORD, running
	case [2]verbs.QPState{verbs.QPReadyToSend, verbs.QPReadyToSend}, [2]verbs.QPState{verbs.QPSendDrain, verbs.QPReadyToSend}:
		may = running
	case [2]verbs.QPState{verbs.QPReadyToSend, verbs.QPSendDrain}:
		may = AttrNotifyDrained
	case [2]verbs.QPState{verbs.QPSendDrain, verbs.QPSendDrain}:
		if may = running&^AttrCurrentState | AttrPKeyIndex | AttrRoute | retries | AttrIRD | AttrORD; t == verbs.RC {
			may |= AttrPort
		}
	case [2]verbs.QPState{verbs.QPSendError, verbs.QPReadyToSend}:
		may = AttrCurrentState | AttrAccess | AttrQKey
	default:
		if to != verbs.QPReset && (to != verbs.QPError || from == verbs.QPReset) {
			return 0, 0, false
		}
	}
	return need & attrsOf[t], (need | may | AttrState) & attrsOf[t], true
}

// ModifyQP is ibv_modify_qp for a QP from [NewQP]. It never waits for a peer. If it
// fails, nothing has changed. QPReset also takes the QP's completions from its CQs.
func ModifyQP(queuePair verbs.QP, attr QPAttr, mask QPAttrMask) error {
	if err := withFabric(queuePair, "connecting by QP number", func(q *qp) error { return q.modify(&attr, mask) }); err != nil {
		return fmt.Errorf("modify QP: %w", err)
	}
	return nil
}

func (q *qp) modify(attr *QPAttr, mask QPAttrMask) (err error) {
	f := q.fabric
	from, to := f.State(), f.State()
	if mask&AttrState != 0 {
		to = attr.State
	}
	switch need, may, ok := stepOf(q.cfg.Type, from, to); {
	case f.origin != unattached:
		return check.Invalid("the QP is not from NewQP")
	case !ok && from == verbs.QPError:
		return check.Invalid("a QP cannot go from ERR to %v, and it ended because: %v", to, q.Err())
	case !ok:
		return check.Invalid("a QP cannot go from %v to %v", from, to)
	case need&^mask != 0:
		return check.Invalid("from %v to %v, a QP of type %v needs %v too", from, to, q.cfg.Type, need&^mask)
	case mask&^may != 0:
		return check.Invalid("from %v to %v, a QP of type %v takes no %v", from, to, q.cfg.Type, mask&^may)
	case mask&AttrCurrentState != 0 && attr.CurrentState != from:
		return check.Invalid("the QP is in state %v, not %v", from, attr.CurrentState)
	case from == verbs.QPSendDrain && to == from && f.Draining():
		return check.Invalid("the send queue has not drained yet")
	case to == verbs.QPReset:
		return q.reset()
	case to == verbs.QPError:
		f.Disconnect(verbs.ErrDisconnected)
		return nil
	}
	next, path := f.attr, f.Path
	next.NotifyDrained = false
	next.take(attr, mask)
	if err = q.checkAttr(&next, mask); err == nil && mask&AttrRoute != 0 {
		path, err = q.dev.pathOf(&next.Route)
	}
	if err == nil {
		f.attr, f.Path = next, path
		q.enter(to)
	}
	return err
}

func set[T any](given QPAttrMask, field *T, value T) {
	if given != 0 {
		*field = value
	}
}

// take copies the fields that mask names. Linux ignores the high bits of a PSN.
func (a *QPAttr) take(from *QPAttr, mask QPAttrMask) {
	const psnBits = verbs.PSN(ib.MaxPSN)
	set(mask&AttrNotifyDrained, &a.NotifyDrained, from.NotifyDrained)
	set(mask&AttrAccess, &a.Access, from.Access)
	set(mask&AttrPKeyIndex, &a.PKeyIndex, from.PKeyIndex)
	set(mask&AttrPort, &a.Port, from.Port)
	set(mask&AttrQKey, &a.QKey, from.QKey)
	set(mask&AttrRoute, &a.Route, from.Route)
	set(mask&AttrMTU, &a.MTU, from.MTU)
	set(mask&AttrTimeout, &a.Timeout, from.Timeout)
	set(mask&AttrRetryCount, &a.RetryCount, from.RetryCount)
	set(mask&AttrRNRRetryCount, &a.RNRRetryCount, from.RNRRetryCount)
	set(mask&AttrRecvPSN, &a.RecvPSN, from.RecvPSN&psnBits)
	set(mask&AttrORD, &a.ORD, from.ORD)
	set(mask&AttrRNRTimer, &a.RNRTimer, from.RNRTimer)
	set(mask&AttrSendPSN, &a.SendPSN, from.SendPSN&psnBits)
	set(mask&AttrIRD, &a.IRD, from.IRD)
	set(mask&AttrDestQP, &a.DestQP, from.DestQP)
}

func (q *qp) checkAttr(a *QPAttr, mask QPAttrMask) error {
	limits := &q.dev.attr.Limits
	if _, ok := ib.MTUOf(a.MTU); mask&AttrMTU != 0 && !ok {
		return check.Invalid("the path MTU is %d, not a power of two from 256 to 4096", a.MTU)
	}
	for _, n := range []struct {
		mask            QPAttrMask
		value, low, top int
	}{
		{AttrPKeyIndex, a.PKeyIndex, 0, 0},
		{AttrPort, a.Port, 1, 1},
		{AttrTimeout, int(a.Timeout), 0, int(ib.MaxTimeout)},
		{AttrRetryCount, int(a.RetryCount), 0, ib.MaxRetries},
		{AttrRNRRetryCount, int(a.RNRRetryCount), 0, ib.MaxRetries},
		{AttrRNRTimer, int(a.RNRTimer), 0, int(ib.MaxRNRTimer)},
		{AttrORD, a.ORD, 0, limits.MaxORD},
		{AttrIRD, a.IRD, 0, limits.MaxIRD},
	} {
		if mask&n.mask != 0 && (n.value < n.low || n.value > n.top) {
			return check.Invalid("%v is %d, but the device allows %d to %d", n.mask, n.value, n.low, n.top)
		}
	}
	return check.QPNum(a.DestQP)
}

// enter gives the transport the attributes, and changes its state.
func (q *qp) enter(state verbs.QPState) {
	f, a := q.fabric, &q.fabric.attr
	f.Access, f.QKey, f.DestQP, f.IRD, f.ORD = a.Access, uint32(a.QKey), ib.QPN(a.DestQP), a.IRD, a.ORD
	f.RecvPSN, f.SendPSN, f.RNRTimer, f.NotifyDrained = ib.PSN(a.RecvPSN), ib.PSN(a.SendPSN), ib.RNRTimer(a.RNRTimer), a.NotifyDrained
	f.Retries = ib.Retries{Timeout: ib.Timeout(a.Timeout), Count: a.RetryCount, RNRMax: a.RNRRetryCount}
	if mtu, ok := ib.MTUOf(a.MTU); ok {
		f.MTU = mtu
	}
	f.qkey.Store(f.QKey)
	f.Enter(state)
}

// QueryQP is ibv_query_qp. The PSNs are those that were set.
func QueryQP(queuePair verbs.QP) (attr QPAttr, err error) {
	if err = withFabric(queuePair, "a QP's attributes", func(q *qp) error {
		attr = q.fabric.attr
		attr.State, attr.CurrentState, attr.Draining = q.fabric.State(), q.fabric.State(), q.fabric.Draining()
		return nil
	}); err != nil {
		return attr, fmt.Errorf("query QP: %w", err)
	}
	return attr, nil
}
