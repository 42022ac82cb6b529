package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/internal/host"
)

// machineFlags are the flags of the commands that describe a machine.
type machineFlags struct {
	json bool
	root string
}

func (m *machineFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&m.json, "json", false, "print one JSON object, and nothing else, on stdout")
	cmd.Flags().StringVar(&m.root, "root", "", "read another machine's sys, dev and etc from their copies in `DIR`")
	_ = cmd.MarkFlagDirname("root") // fails only for an unknown flag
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

func (m *machineFlags) writeJSON(cmd *cobra.Command, v any) error {
	enc := json.NewEncoder(cmd.OutOrStdout())
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}
