package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/internal/emulopt"
	"github.com/goiwarp/iwarp/internal/host"
)

// machineFlags are the flags of the commands that describe a machine.
type machineFlags struct {
	json bool
	root string
	emul map[string]*string // the options that change what the emulator's device looks like
}

func (m *machineFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&m.json, "json", false, "print one JSON object, and nothing else, on stdout")
	cmd.Flags().StringVar(&m.root, "root", "", "read another machine's sys, dev and etc from their copies in `DIR`")
	_ = cmd.MarkFlagDirname("root") // fails only for an unknown flag
	m.emul = map[string]*string{
		"fabric":       cmd.Flags().String("fabric", "", "the emulator's `KIND` of adapter: iwarp, roce or ib (default iwarp)"),
		"emul-address": cmd.Flags().String("emul-address", "", "on roce and ib, the `IP,...` that come first in the emulator's GID table"),
	}
	cmd.Args = cobra.NoArgs
	cmd.ValidArgsFunction = cobra.NoFileCompletions
}

func (m *machineFlags) open(cmd *cobra.Command) (*host.Machine, error) {
	if !cmd.Flags().Changed("root") {
		return host.Local(), nil
	}
	machine, err := host.Copy(m.root)
	if err != nil {
		return nil, usageErrorf("--root: %w", err)
	}
	return machine, nil
}

// emulator gives the config that the flags describe. Opening it adds the variables.
func (m *machineFlags) emulator(cmd *cobra.Command) (iwarp.Config, error) {
	cfg, values := iwarp.Config{Backend: "emul"}, emulopt.Values{}
	for name, text := range m.emul {
		if cmd.Flags().Changed(name) {
			values[name] = emulopt.Value{Text: *text, Source: "--" + name}
		}
	}
	if err := values.Override(&cfg.Emul); err != nil {
		return cfg, usageErrorf("%w", err)
	}
	return cfg, nil
}

func (m *machineFlags) writeJSON(cmd *cobra.Command, v any) error {
	enc := json.NewEncoder(cmd.OutOrStdout())
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}
