package backend

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/capture"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/internal/emulopt"
	"github.com/goiwarp/iwarp/verbs"
)

// Open opens the backend. The provider's Close finishes the capture, and fails
// if that was cut short, if strict mode reported anything, or if a fault never fired.
func (o *Options) Open() (verbs.Provider, error) {
	plan, err := o.plan()
	if err != nil {
		return nil, err
	}
	if o.Name() == "ibv" {
		return iwarp.Open(iwarp.Config{Backend: "ibv"})
	}
	cfg, p := plan.config, &provider{release: func() error { return nil }}
	cfg.Hooks = append(slices.Clip(cfg.Hooks), emul.Hooks{Dropped: nonIWARPWarning(stderr{o})})
	if v, ok := plan.values["log"]; ok {
		if cfg.Logger, err = emulopt.Logger(stderr{o}, v.Text); err != nil {
			return nil, v.Wrap(err)
		}
	}
	if plan.strict {
		emultest.ApplyStrict(&cfg, func(m *emultest.Misuse) {
			p.misuses.Add(1)
			fmt.Fprintf(stderr{o}, "strict: %v\n", m)
		})
	}
	if v, ok := plan.values["pcap"]; ok {
		w, err := o.shared.record(v.Text)
		if err != nil {
			return nil, v.Wrap(err)
		}
		cfg.Hooks, p.release = append(slices.Clip(cfg.Hooks), w.Hooks()), o.shared.release
	}
	// Not iwarp.Open, whose variables would come back where a flag has turned one off.
	if p.Provider, err = emul.Open(cfg); err != nil {
		return nil, errors.Join(err, p.release())
	}
	if plan.unfired != nil {
		p.checkFaults = o.shared.faults.track(plan.unfired)
	}
	return p, nil
}

type provider struct {
	verbs.Provider
	release     func() error
	checkFaults func() error // may be nil
	misuses     atomic.Int64
	once        sync.Once
	err         error
}

func (p *provider) Close() error {
	p.once.Do(func() {
		p.err = errors.Join(p.Provider.Close(), p.release())
		if p.checkFaults != nil {
			p.err = errors.Join(p.err, p.checkFaults())
		}
		if n := p.misuses.Load(); n > 0 {
			p.err = errors.Join(p.err, fmt.Errorf("strict mode made %d report(s)", n))
		}
	})
	return p.err
}

// shared is what the providers of one Options have in common.
type shared struct {
	output sync.Mutex // for Stderr
	faults faultTally

	mu       sync.Mutex
	file     *os.File
	writer   *capture.Writer
	users    int
	recorded bool
}

// record gives the one capture. If an earlier provider has finished it, a new
// pcapng section follows that one in the file.
func (s *shared) record(path string) (*capture.Writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		mode := os.O_TRUNC
		if s.recorded {
			mode = os.O_APPEND
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o666)
		if err != nil {
			return nil, err
		}
		if s.writer, err = capture.NewWriter(file); err != nil {
			return nil, errors.Join(err, file.Close())
		}
		s.file, s.recorded = file, true
	}
	s.users++
	return s.writer, nil
}

func (s *shared) release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users > 0 {
		return nil
	}
	return errors.Join(s.writer.Close(), s.file.Close())
}

// stderr lets the log and the reports share a writer that is not safe for concurrent use.
type stderr struct{ o *Options }

func (s stderr) Write(b []byte) (int, error) {
	s.o.shared.output.Lock()
	defer s.o.shared.output.Unlock()
	var w io.Writer = os.Stderr
	if s.o.Stderr != nil {
		w = s.o.Stderr
	}
	return w.Write(b)
}
