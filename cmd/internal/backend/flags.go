package backend

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/goiwarp/iwarp/internal/emulopt"
)

// Advanced is the annotation on the flags that few runs need.
const Advanced = "iwarp_advanced"

var common = []string{"backend", emulopt.NoCRC, "pcap", "profile", "strict", "fault", "log"}

// own holds the options that are not fields of emul.Config.
var own = []emulopt.Option{
	{Name: "backend", Arg: "emul|ibv", Help: "the emulator or real devices (default ibv if built with -tags ibverbs, else emul)"},
	{Name: emulopt.NoCRC, Help: "do not ask for CRCs: short for --crc off"},
	{Name: "strict", Help: "report what software devices forgive and adapters punish, and then fail"},
	{Name: "fault", Arg: "SPEC", Help: "inject a fault, such as cut:100, corrupt:5, delay:1ms or bandwidth:10M; can be repeated"},
	{Name: "fault-seed", Arg: "N", Help: "seed for what faults leave to chance (default 0)"},
	{Name: "pcap", Arg: "FILE", Help: "record the traffic as pcapng"},
}

// AddFlags adds a flag for each option. Their values are checked by Check.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	if o.flags == nil {
		o.flags = emulopt.Values{}
	}
	for _, opt := range slices.Concat(own, emulopt.Table) {
		f := fs.VarPF(flag{o.flags, opt.Name, opt.Arg}, opt.Name, "", opt.Help)
		if opt.Arg == "" {
			f.NoOptDefVal = "true"
		}
		if !slices.Contains(common, opt.Name) {
			f.Annotations = map[string][]string{Advanced: {"true"}}
		}
	}
}

type flag struct {
	values    emulopt.Values
	name, arg string
}

func (f flag) String() string { return f.values[f.name].Text }

func (f flag) Type() string {
	if f.arg == "" {
		return "bool" // which pflag shows without a value
	}
	return f.arg
}

func (f flag) Set(text string) error {
	if earlier, ok := f.values[f.name]; ok && f.name == "fault" {
		text = earlier.Text + "," + text
	}
	f.values[f.name] = emulopt.Value{Text: text, Source: "--" + f.name}
	return nil
}
