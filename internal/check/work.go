package check

import "github.com/goiwarp/iwarp/verbs"

// Send checks what a post can know about wr, and returns its length.
func Send(dev *verbs.DeviceAttr, qp *verbs.QPConfig, wr *verbs.SendWR) (uint32, error) {
	op := Op(wr.Op)
	if op.Kind == NotPosted {
		return 0, Invalid("%v is not an opcode of the send queue", wr.Op)
	}
	if wr.Flags >= verbs.Fence<<1 {
		return 0, Invalid("unknown flags in %v", wr.Flags)
	}
	if !dev.Features.Has(op.Needs) {
		return 0, Feature(dev, op.Needs)
	}
	if err := unused(wr, op); err != nil {
		return 0, err
	}
	if qp.Type != verbs.RC || wr.Dest != (verbs.Dest{}) {
		if err := suitsType(qp.Type, wr, op); err != nil {
			return 0, err
		}
	}
	n, err := List(dev, wr.SGL, qp.MaxSendSGE)
	if err != nil {
		return 0, err
	}
	if wr.Flags&verbs.Inline != 0 {
		if op.Kind != Data {
			return 0, Invalid("a %v cannot be inline", wr.Op)
		}
		if int64(n) > int64(qp.MaxInline) {
			return 0, Invalid("%d bytes inline, but the QP's MaxInline is %d", n, qp.MaxInline)
		}
	}
	switch {
	case op.Imm:
		if wr.Imm>>32 != 0 {
			err = Feature(dev, verbs.FeatureImm64)
		}
	case op.Kind == Read:
		if len(wr.SGL) > dev.Limits.MaxReadSGE {
			err = Invalid("a Read with %d SGEs, but the device allows %d", len(wr.SGL), dev.Limits.MaxReadSGE)
		}
	case op.Kind == Atomic:
		if len(wr.SGL) != 1 || n != 8 {
			err = Invalid("an atomic needs one SGE of 8 bytes, not %d of %d", len(wr.SGL), n)
		}
	case wr.Op == verbs.OpBindMW:
		err = bind(&wr.Bind)
	}
	return n, err
}

// unused refuses a field that the opcode would drop without a trace.
func unused(wr *verbs.SendWR, op *Opcode) error {
	switch {
	case wr.Imm != 0 && !op.Imm:
		return Invalid("Imm is set, but a %v cannot carry it; only OpWriteImm and OpSendImm do", wr.Op)
	case wr.Invalidate != 0 && !op.Invalidate:
		return Invalid("Invalidate is set, but a %v revokes no key; only OpSendInvalidate and OpLocalInvalidate do", wr.Op)
	case (wr.Bind.MW != nil || wr.Bind.MR != nil) && wr.Op != verbs.OpBindMW:
		return Invalid("Bind is set, but a %v binds no window; only OpBindMW does", wr.Op)
	}
	return nil
}

// suitsType checks what depends on the QP's type.
func suitsType(t verbs.QPType, wr *verbs.SendWR, op *Opcode) error {
	switch {
	case !op.Suits(t):
		return Invalid("a %v QP has no %v", t, wr.Op)
	case t != verbs.UD && wr.Dest != verbs.Dest{}:
		return Invalid("Dest is set, but an %v QP sends only to its peer", t)
	case t == verbs.UD && wr.Dest.AH == nil:
		return Invalid("a datagram needs Dest.AH")
	}
	return QPNum(wr.Dest.Num)
}

func bind(b *verbs.Bind) error {
	if w, ok := b.MW.(interface{ Type1() bool }); ok && w.Type1() && b.MR == nil && b.Length == 0 {
		return nil // which revokes the window
	}
	if b.MW == nil || b.MR == nil {
		return Invalid("a bind needs Bind.MW and Bind.MR")
	}
	if b.Access&^(verbs.RemoteRead|verbs.RemoteWrite|verbs.RemoteAtomic) != 0 {
		return Invalid("a window takes only remote rights, not %v", b.Access)
	}
	return Range(b.Offset, b.Length, len(b.MR.Bytes()))
}

// List checks a scatter/gather list for a queue that takes maxSGE elements,
// and returns its length.
func List(dev *verbs.DeviceAttr, sgl []verbs.SGE, maxSGE int) (uint32, error) {
	if len(sgl) > maxSGE {
		return 0, Invalid("%d SGEs, but the queue was created for %d", len(sgl), maxSGE)
	}
	var n int64
	for i := range sgl {
		n += int64(len(sgl[i].Buf))
	}
	if n > dev.Limits.MaxMessage {
		return 0, Invalid("a message of %d bytes, but the device allows %d", n, dev.Limits.MaxMessage)
	}
	return uint32(n), nil
}
