//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"math"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// A window is an ibv_mw.
type window struct{ mw verbs.MW }

//export goAllocMW
func goAllocMW(c *C.struct_ibv_pd, kind C.enum_ibv_mw_type, out **C.struct_ibv_mw) C.int {
	return with("ibv_alloc_mw", c, func(d *domain) (err error) {
		var mw verbs.MW
		switch kind {
		case C.IBV_MW_TYPE_1:
			mw, err = emul.AllocMWType1(d.pd)
		case C.IBV_MW_TYPE_2:
			mw, err = d.pd.AllocMW()
		default:
			err = check.Invalid("a window of type %d", kind)
		}
		if err != nil {
			return err
		}
		*out = publish[C.struct_ibv_mw](&window{mw})
		**out = C.struct_ibv_mw{context: c.context, pd: c, rkey: C.uint32_t(mw.Remote().RKey), _type: kind}
		return nil
	})
}

//export goDeallocMW
func goDeallocMW(c *C.struct_ibv_mw) C.int {
	return with("ibv_dealloc_mw", c, func(w *window) error { return release(c, w.mw.Close()) })
}

// bind translates the operands of a bind, by a call that is for windows of the given type.
func bind(kind C.enum_ibv_mw_type, mw *C.struct_ibv_mw, key C.uint32_t, info *C.struct_ibv_mw_bind_info) (b verbs.Bind, err error) {
	w, err := find[window](mw)
	if err != nil {
		return b, err
	}
	if mw._type != kind {
		return b, check.Invalid("the window is of type %d; ibv_bind_mw binds type 1, and a work request type 2", mw._type)
	}
	b.MW = emul.KeyedMW{MW: w.mw, Key: verbs.RKey(key), ZeroBased: info.mw_access_flags&C.IBV_ACCESS_ZERO_BASED != 0}
	if info.length == 0 && kind == C.IBV_MW_TYPE_1 {
		return b, nil
	}
	r, err := find[region](info.mr)
	if err != nil {
		return b, err
	}
	offset := uint64(info.addr) - uint64(r.mr.Remote().Addr)
	b.MR, b.Offset, b.Length = r.mr, int(min(offset, math.MaxInt)), int(min(info.length, math.MaxInt))
	b.Access, err = access(info.mw_access_flags &^ (C.IBV_ACCESS_ZERO_BASED | C.IBV_ACCESS_LOCAL_WRITE)) // adapters ignore the last
	return b, err
}

//export goBindMW
func goBindMW(c *C.struct_ibv_qp, mw *C.struct_ibv_mw, request *C.struct_ibv_mw_bind, key C.uint32_t) C.int {
	qp, err := find[queuePair](c)
	if err == nil {
		wr := verbs.SendWR{ID: uint64(request.wr_id), Op: verbs.OpBindMW, Flags: qp.sendFlags(request.send_flags)}
		if wr.Bind, err = bind(C.IBV_MW_TYPE_1, mw, key, &request.bind_info); err == nil {
			_, err = qp.postSend([]verbs.SendWR{wr})
		}
	}
	return result("ibv_bind_mw", err)
}
