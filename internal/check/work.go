package check

import "github.com/goiwarp/iwarp/verbs"

// needs gives the feature that each opcode of a send queue depends on.
var needs = [verbs.OpRecv]verbs.Features{
	verbs.OpWriteImm:       verbs.FeatureWriteImm,
	verbs.OpFetchAdd:       verbs.FeatureAtomics,
	verbs.OpCmpSwap:        verbs.FeatureAtomics,
	verbs.OpMaskedFetchAdd: verbs.FeatureMaskedAtomics,
	verbs.OpMaskedCmpSwap:  verbs.FeatureMaskedAtomics,
	verbs.OpBindMW:         verbs.FeatureMW,
}

// Send checks what a post can know about wr, and returns its length.
func Send(dev *verbs.DeviceAttr, qp *verbs.QPConfig, wr *verbs.SendWR) (uint32, error) {
	if wr.Op >= verbs.OpRecv {
		return 0, Invalid("%v is not an opcode of the send queue", wr.Op)
	}
	if wr.Flags >= verbs.Fence<<1 {
		return 0, Invalid("unknown flags in %v", wr.Flags)
	}
	if want := needs[wr.Op]; !dev.Features.Has(want) {
		return 0, Feature(dev, want)
	}
	if err := unused(wr); err != nil {
		return 0, err
	}
	n, err := List(dev, wr.SGL, qp.MaxSendSGE)
	if err != nil {
		return 0, err
	}
	if wr.Flags&verbs.Inline != 0 {
		if wr.Op > verbs.OpWriteImm {
			return 0, Invalid("a %v cannot be inline", wr.Op)
		}
		if int64(n) > int64(qp.MaxInline) {
			return 0, Invalid("%d bytes inline, but the QP's MaxInline is %d", n, qp.MaxInline)
		}
	}
	switch wr.Op {
	case verbs.OpWriteImm:
		if wr.Imm>>32 != 0 {
			err = Feature(dev, verbs.FeatureImm64)
		}
	case verbs.OpRead:
		if len(wr.SGL) > dev.Limits.MaxReadSGE {
			err = Invalid("a Read with %d SGEs, but the device allows %d", len(wr.SGL), dev.Limits.MaxReadSGE)
		}
	case verbs.OpFetchAdd, verbs.OpCmpSwap, verbs.OpMaskedFetchAdd, verbs.OpMaskedCmpSwap:
		if len(wr.SGL) != 1 || n != 8 {
			err = Invalid("an atomic needs one SGE of 8 bytes, not %d of %d", len(wr.SGL), n)
		}
	case verbs.OpBindMW:
		err = bind(&wr.Bind)
	}
	return n, err
}

// unused refuses a field that the opcode would drop without a trace.
func unused(wr *verbs.SendWR) error {
	switch {
	case wr.Imm != 0 && wr.Op != verbs.OpWriteImm:
		return Invalid("Imm is set, but a %v cannot carry it; only OpWriteImm does", wr.Op)
	case wr.Invalidate != 0 && wr.Op != verbs.OpSendInvalidate && wr.Op != verbs.OpLocalInvalidate:
		return Invalid("Invalidate is set, but a %v revokes no key; only OpSendInvalidate and OpLocalInvalidate do", wr.Op)
	case (wr.Bind.MW != nil || wr.Bind.MR != nil) && wr.Op != verbs.OpBindMW:
		return Invalid("Bind is set, but a %v binds no window; only OpBindMW does", wr.Op)
	}
	return nil
}

func bind(b *verbs.Bind) error {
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
