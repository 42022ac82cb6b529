package emul

import (
	"errors"
	"net/netip"

	"github.com/goiwarp/iwarp/verbs"
)

func (d *device) Port() (verbs.PortAttr, error)   { return verbs.PortAttr{}, errors.ErrUnsupported }
func (d *device) GIDs() ([]verbs.GIDEntry, error) { return nil, errors.ErrUnsupported }
func (d *device) GIDFor(netip.Addr) (verbs.GIDEntry, error) {
	return verbs.GIDEntry{}, errors.ErrUnsupported
}
func (p *pd) CreateQP(verbs.QPConfig) (verbs.QP, error) { return nil, errors.ErrUnsupported }
func (p *pd) CreateAH(verbs.QPAddr, verbs.AHConfig) (verbs.AH, error) {
	return nil, errors.ErrUnsupported
}
func (p *pd) CreateAHFrom(*verbs.Completion, []byte) (verbs.AH, error) {
	return nil, errors.ErrUnsupported
}
func (q *qp) State() (verbs.QPState, error)              { return 0, errors.ErrUnsupported }
func (q *qp) Addr() verbs.QPAddr                         { return verbs.QPAddr{} }
func (q *qp) Connect(verbs.QPAddr, verbs.QPParams) error { return errors.ErrUnsupported }
func (q *qp) Reset() error                               { return errors.ErrUnsupported }
