// Package check holds the argument checks and defaults of the verbs API, so
// that both backends refuse the same things in the same words.
package check

import (
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/verbs"
)

// Invalid returns an error that wraps verbs.ErrInvalid.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", verbs.ErrInvalid, fmt.Sprintf(format, args...))
}

// Feature fails with errors.ErrUnsupported unless the device has want.
func Feature(dev *verbs.DeviceAttr, want verbs.Features) error {
	if dev.Features.Has(want) {
		return nil
	}
	if want.Has(verbs.FeatureSendImm) && dev.Transport == verbs.IWARP {
		return Fabric(dev, "Send with immediate")
	}
	return fmt.Errorf("%w: device %s lacks the feature %v", errors.ErrUnsupported, dev.Name, want&^dev.Features)
}

// size replaces a zero in *v with def, and checks it against limit.
func size(name string, v *int, def, limit int) error {
	if *v == 0 {
		*v = min(def, limit)
	}
	if *v < 0 || *v > limit {
		return Invalid("%s is %d, but the device allows 0 to %d", name, *v, limit)
	}
	return nil
}

// count is size for a field in which None stands for zero.
func count(name string, v *int, def, limit int) error {
	if *v == verbs.None {
		*v = 0
		return nil
	}
	return size(name, v, def, limit)
}

func first(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// CQ fills in the defaults of cfg and checks it.
func CQ(dev *verbs.DeviceAttr, cfg *verbs.CQConfig) error {
	return size("Depth", &cfg.Depth, verbs.DefaultCQDepth, dev.Limits.MaxCQDepth)
}

// SRQ fills in the defaults of cfg and checks it.
func SRQ(dev *verbs.DeviceAttr, cfg *verbs.SRQConfig) error {
	return first(
		Feature(dev, verbs.FeatureSRQ),
		size("Depth", &cfg.Depth, verbs.DefaultQueueDepth, dev.Limits.MaxSRQDepth),
		size("MaxSGE", &cfg.MaxSGE, 1, dev.Limits.MaxSGE))
}

// QP fills in the defaults of cfg and checks it.
func QP(dev *verbs.DeviceAttr, cfg *verbs.QPConfig) error {
	if cfg.SendCQ == nil {
		return Invalid("SendCQ is nil")
	}
	if err := qpType(dev, cfg); err != nil {
		return err
	}
	if cfg.RecvCQ == nil {
		cfg.RecvCQ = cfg.SendCQ
	}
	for _, cq := range []*verbs.CQ{&cfg.SendCQ, &cfg.RecvCQ} {
		if view, ok := (*cq).(interface{ Unwrap() verbs.CQ }); ok {
			*cq = view.Unwrap() // a Conn's SendCQ
		}
	}
	lim := &dev.Limits
	err := first(
		size("SendDepth", &cfg.SendDepth, verbs.DefaultQueueDepth, lim.MaxQueueDepth),
		size("MaxSendSGE", &cfg.MaxSendSGE, 1, lim.MaxSGE),
		size("MaxInline", &cfg.MaxInline, 0, lim.MaxInline))
	if cfg.SRQ != nil {
		cfg.RecvDepth, cfg.MaxRecvSGE = 0, 0
		return err
	}
	return first(err,
		size("RecvDepth", &cfg.RecvDepth, verbs.DefaultQueueDepth, lim.MaxQueueDepth),
		size("MaxRecvSGE", &cfg.MaxRecvSGE, 1, lim.MaxSGE))
}

// Region checks the length and rights of a region to be registered.
func Region(length int, access verbs.Access) error {
	switch {
	case length <= 0:
		return Invalid("a region needs at least 1 byte, not %d", length)
	case access >= verbs.WindowBind<<1:
		return Invalid("unknown access rights in %v", access)
	case access&(verbs.RemoteWrite|verbs.RemoteAtomic) != 0 && access&verbs.LocalWrite == 0:
		return Invalid("access %v needs LocalWrite too", access)
	}
	return nil
}

// Range checks that n bytes at offset lie within a region of length bytes.
func Range(offset, n, length int) error {
	if offset < 0 || n < 0 || offset > length || n > length-offset {
		return Invalid("%d bytes at offset %d are outside the region's %d", n, offset, length)
	}
	return nil
}

// PrivateData checks the length of private data.
func PrivateData(data []byte, limit int) error {
	if len(data) > limit {
		return Invalid("%d bytes of private data, but the device allows %d", len(data), limit)
	}
	return nil
}

// Connect checks the parameters of a Connect and replaces each zero and None
// with the number that it stands for.
func Connect(dev *verbs.DeviceAttr, p *verbs.ConnParams) error {
	return params(dev, p, dev.Limits.MaxConnectData, dev.Limits.MaxIRD, dev.Limits.MaxORD)
}

// Accept is Connect for the answer to peer's request.
func Accept(dev *verbs.DeviceAttr, p *verbs.ConnParams, peer verbs.Peer) error {
	ird, ord := peer.ORD, peer.IRD
	if ird == verbs.None {
		ird = dev.Limits.MaxIRD
	}
	if ord == verbs.None {
		ord = dev.Limits.MaxORD
	}
	return params(dev, p, dev.Limits.MaxAcceptData, ird, ord)
}

func params(dev *verbs.DeviceAttr, p *verbs.ConnParams, data, ird, ord int) error {
	return first(
		PrivateData(p.PrivateData, data),
		count("IRD", &p.IRD, ird, dev.Limits.MaxIRD),
		count("ORD", &p.ORD, ord, dev.Limits.MaxORD),
		count("RetryCount", &p.RetryCount, maxRetries, maxRetries),
		count("RNRRetryCount", &p.RNRRetryCount, 0, maxRetries))
}
