// Package emulopt gives each plain option of emul.Config a flag name, an
// environment variable, help text and a range check, in one table.
package emulopt

import (
	"fmt"
	"os"
	"strings"

	"github.com/goiwarp/iwarp/emul"
)

// An Option is one setting of the emulator, as text.
type Option struct {
	Name string // of its flag
	Arg  string // what the value looks like; empty for a switch
	Help string
	Set  func(cfg *emul.Config, text string) error
	// Get gives text that Set takes, or "" if cfg leaves the option zero.
	Get func(cfg *emul.Config) string
}

// Variable gives the environment variable that goes with a flag name.
func Variable(name string) string {
	return "IWARP_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// A Value is the text given for an option.
type Value struct {
	Text   string
	Source string // the flag or variable, for messages
}

// Wrap says which value an error is about.
func (v Value) Wrap(err error) error { return fmt.Errorf("%s=%q: %w", v.Source, v.Text, err) }

// Values are the options given in one place, by name.
type Values map[string]Value

// Env reads the variables of the table, and those of more names. An empty
// variable is not set.
func Env(more ...string) (Values, error) {
	vs := Values{}
	read := func(name string) {
		if text := os.Getenv(Variable(name)); text != "" {
			vs[name] = Value{text, Variable(name)}
		}
	}
	for _, o := range Table {
		read(o.Name)
	}
	for _, name := range more {
		read(name)
	}
	read(NoCRC)
	return vs, vs.Normalize()
}

// NoCRC names a switch that is short for "crc" set to "off".
const NoCRC = "no-crc"

// Normalize replaces NoCRC with what it stands for.
func (vs Values) Normalize() error {
	v, ok := vs[NoCRC]
	if !ok {
		return nil
	}
	delete(vs, NoCRC)
	off, err := ParseSwitch(v.Text)
	if err != nil {
		return v.Wrap(err)
	}
	crc, both := vs["crc"]
	switch {
	case off && both && crc.Text != "off":
		return crc.Wrap(fmt.Errorf("contradicts %s", v.Source))
	case off:
		vs["crc"] = Value{"off", v.Source}
	case !both:
		vs["crc"] = Value{"auto", v.Source}
	}
	return nil
}

// Override sets in cfg each option of the table that has a value.
func (vs Values) Override(cfg *emul.Config) error { return vs.apply(cfg, true) }

// Fill is Override for only the options that cfg leaves zero. It checks all.
func (vs Values) Fill(cfg *emul.Config) error { return vs.apply(cfg, false) }

func (vs Values) apply(cfg *emul.Config, override bool) error {
	for _, o := range Table {
		v, ok := vs[o.Name]
		if !ok {
			continue
		}
		target := cfg
		if !override && o.Get(cfg) != "" {
			target = new(emul.Config)
		}
		if err := o.Set(target, v.Text); err != nil {
			return v.Wrap(err)
		}
	}
	return nil
}
