// Package backend gives the commands and the C library their common flags and
// IWARP_* variables, and opens the provider that those describe.
package backend

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/internal/emulopt"
)

// Options chooses and configures a backend. The zero value reads the
// environment, and flags override it.
type Options struct {
	// Base holds the emulator's defaults, and the caller's hooks.
	Base emul.Config
	// Stderr takes the log and strict mode's reports. Nil means os.Stderr.
	Stderr io.Writer

	flags  emulopt.Values
	shared shared
}

// values gives the options in force: the flags, and then the variables.
func (o *Options) values() (emulopt.Values, error) {
	var names []string
	for _, opt := range own {
		names = append(names, opt.Name)
	}
	vs, envErr := emulopt.Env(names...)
	flags := maps.Clone(o.flags)
	err := flags.Normalize()
	maps.Copy(vs, flags)
	return vs, cmp.Or(err, envErr)
}

// Name is the backend that Open gives.
func (o *Options) Name() string {
	vs, _ := o.values() // Check reports bad values
	return cmp.Or(vs["backend"].Text, iwarp.Backends()[0])
}

// Given names the flags and variables that set an option of the emulator.
func (o *Options) Given() []string {
	vs, _ := o.values() // Check reports bad values
	var sources []string
	for name, v := range vs {
		if name != "backend" {
			sources = append(sources, v.Source)
		}
	}
	slices.Sort(sources)
	return sources
}

// Check reports a bad value, or an option that the backend does not have.
func (o *Options) Check() error {
	_, err := o.plan()
	return err
}

// A plan is the options, parsed and checked.
type plan struct {
	values emulopt.Values
	config emul.Config // with its faults
	strict bool
	faults []emultest.Fault
	seed   uint64
	// unfired lists the faults that have not happened. It is nil if there are none.
	unfired func() []emultest.Fault
}

func (o *Options) plan() (p plan, err error) {
	if p.values, err = o.values(); err != nil {
		return p, err
	}
	switch o.Name() {
	case "emul":
	case "ibv":
		if given := o.Given(); given != nil {
			return p, fmt.Errorf("%s: only for the emulator, but the backend is ibv; add --backend emul to use the emulator",
				strings.Join(given, ", "))
		}
		return p, nil
	default:
		return p, p.values["backend"].Wrap(errors.New("want emul or ibv"))
	}
	p.config = o.Base
	if err := p.values.Override(&p.config); err != nil {
		return p, err
	}
	if v, ok := p.values["strict"]; ok {
		if p.strict, err = emulopt.ParseSwitch(v.Text); err != nil {
			return p, v.Wrap(err)
		}
	}
	return p, p.addFaults()
}

func (p *plan) addFaults() (err error) {
	if v, ok := p.values["fault-seed"]; ok {
		if p.seed, err = strconv.ParseUint(v.Text, 0, 64); err != nil {
			return v.Wrap(errors.New("want a number that fits in 64 bits"))
		}
	}
	v, ok := p.values["fault"]
	if !ok {
		return nil
	}
	for spec := range strings.SplitSeq(v.Text, ",") {
		f, err := emultest.ParseFault(spec)
		if err != nil {
			return v.Wrap(err)
		}
		p.faults = append(p.faults, f)
	}
	if p.unfired, err = emultest.TrackFaults(&p.config, p.seed, p.faults...); err != nil {
		return v.Wrap(err)
	}
	return nil
}

// Settings gives the emulator's options that differ from its defaults, by flag
// name, for a result to record. It is empty unless Check passes.
func (o *Options) Settings() map[string]string {
	settings := map[string]string{}
	p, err := o.plan()
	if err != nil {
		return settings
	}
	for _, opt := range emulopt.Table {
		if text := opt.Get(&p.config); text != "" {
			settings[opt.Name] = text
		}
	}
	if p.strict {
		settings["strict"] = "true"
	}
	if _, ok := p.values["pcap"]; ok {
		settings["pcap"] = "true" // recording slows a run, whatever the file is called
	}
	if p.faults != nil {
		var specs []string
		for _, f := range p.faults {
			specs = append(specs, f.String())
		}
		settings["fault"] = strings.Join(specs, ",")
		settings["fault-seed"] = strconv.FormatUint(p.seed, 10)
	}
	return settings
}

// Environ gives the variables that pass the options on to a child, when they
// are appended to its environment.
func (o *Options) Environ() []string {
	vs, _ := o.values() // Check reports bad values
	var env []string
	for name, v := range vs {
		env = append(env, emulopt.Variable(name)+"="+v.Text)
	}
	if crc, ok := vs["crc"]; ok && crc.Text != "off" {
		env = append(env, emulopt.Variable(emulopt.NoCRC)+"=") // an inherited one would contradict it
	}
	slices.Sort(env)
	return env
}
