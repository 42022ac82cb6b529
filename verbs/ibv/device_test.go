//go:build ibverbs

package ibv

import (
	"errors"
	"io"
	"reflect"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/profile"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/ibv/internal/standin"
)

func TestAnAdapterAllowsWhatItsProfileDoes(t *testing.T) {
	for name, model := range map[string]standin.Model{"t6": standin.T6, "e810": standin.E810} {
		t.Run(name, func(t *testing.T) {
			var cfg emul.Config
			require.NoError(t, profile.Apply(&cfg, name))
			attr := newBench(t, standin.Config{Model: model}).dev.Attr()
			assert.Equal(t, cfg.Profile.Features.String(), attr.Features.String())
			for field, limit := range reflect.ValueOf(cfg.Profile.Limits).Fields() {
				assert.LessOrEqual(t, limit.Int(), reflect.ValueOf(attr.Limits).FieldByIndex(field.Index).Int(), field.Name)
			}
		})
	}
}

func TestWindowsOnAnE810(t *testing.T) {
	e := newBench(t, standin.Config{Model: standin.E810}).connect()
	mw, err := e.pd.AllocMW()
	require.NoError(t, err)
	mr := must(e.pd.Alloc(8, verbs.WindowBind))
	e.post(verbs.SendWR{ID: 1, Op: verbs.OpBindMW, Bind: verbs.Bind{MW: mw, MR: mr, Length: 8, Access: verbs.RemoteRead}})
	e.post(verbs.SendWR{ID: 2, Op: verbs.OpLocalInvalidate, Invalidate: mw.Remote().RKey})
	e.wantDone(verbs.StatusOK, 1, 2)
}

func TestNoWindowsOnAT6(t *testing.T) {
	_, err := newBench(t, standin.Config{}).pd.AllocMW()
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

// oneOfEach gives an object of each kind that the adapter has, children first.
func (e *end) oneOfEach() []io.Closer {
	channel := must(e.dev.CreateCompChannel())
	objects := []io.Closer{e.qp, e.ep, e.cq, must(e.dev.CreateCQ(verbs.CQConfig{Channel: channel})), channel,
		must(e.pd.Alloc(8, 0)), must(e.pd.Register(make([]byte, 8), verbs.WindowBind))}
	if e.dev.Attr().Features.Has(verbs.FeatureSRQ) {
		objects = append(objects, must(e.pd.CreateSRQ(verbs.SRQConfig{})))
	}
	if e.dev.Attr().Features.Has(verbs.FeatureMW) {
		objects = append(objects, must(e.pd.AllocMW()))
	}
	return append(objects, e.pd)
}

func TestARemovedDevicesObjectsClose(t *testing.T) {
	for name, model := range map[string]standin.Model{"T6": standin.T6, "E810": standin.E810} {
		for _, byProvider := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				e := newBench(t, standin.Config{Model: model}).connect()
				objects := e.oneOfEach()
				e.postRecv(1, nil)
				e.adapter.Remove()
				require.Equal(t, verbs.EventDeviceFatal, must(e.dev.NextEvent(e.ctx)).Type)
				e.wantDone(verbs.StatusFlushed, 1)
				require.ErrorIs(t, e.qp.Err(), verbs.ErrConnectionLost)
				if byProvider {
					objects = nil
				}
				for _, o := range append(objects, e.rdma) {
					assert.NoError(t, o.Close(), "%T", o)
				}
				assert.Zero(t, e.adapter.Channels(), "descriptors left open")
			})
		}
	}
}

// The device may still write to a region that it has refused to give up.
func TestEIOFromAPresentDeviceKeepsTheObject(t *testing.T) {
	b := newBench(t, standin.Config{})
	mr := must(b.pd.Alloc(8, verbs.LocalWrite))
	b.adapter.RefuseDestroy(syscall.EIO)
	require.ErrorIs(t, mr.Close(), syscall.EIO)
	require.ErrorIs(t, b.pd.Close(), verbs.ErrBusy)
	b.adapter.RefuseDestroy(0)
	require.NoError(t, mr.Close())
	require.NoError(t, b.pd.Close())
}

func TestAQPsCloseCanBeTriedAgain(t *testing.T) {
	e := newBench(t, standin.Config{}).connect()
	e.adapter.RefuseDestroy(syscall.EIO)
	require.ErrorIs(t, e.qp.Close(), syscall.EIO)
	e.adapter.RefuseDestroy(0)
	require.NoError(t, e.qp.Close())
	require.NoError(t, e.cq.Close())
}
