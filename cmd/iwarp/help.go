package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/goiwarp/iwarp/cmd/internal/backend"
)

func init() {
	cobra.AddTemplateFunc("commonFlags", func(cmd *cobra.Command) string { return flagUsages(cmd, false) })
	cobra.AddTemplateFunc("advancedFlags", func(cmd *cobra.Command) string { return flagUsages(cmd, true) })
}

// groupFlagsInHelp moves the emulator's rarer options under a heading of their
// own, where they do not bury a command's flags.
func groupFlagsInHelp(root *cobra.Command) {
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "{{.LocalFlags.FlagUsages | trimTrailingWhitespaces}}",
		"{{commonFlags .}}{{with advancedFlags .}}\n\nMore options of the emulator:\n{{.}}{{end}}", 1))
}

func flagUsages(cmd *cobra.Command, advanced bool) string {
	const columns = 120
	chosen := pflag.NewFlagSet("", pflag.ContinueOnError)
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if _, ok := f.Annotations[backend.Advanced]; ok == advanced {
			chosen.AddFlag(f)
		}
	})
	return strings.TrimRight(chosen.FlagUsagesWrapped(columns), " \n")
}

// refuseUnknownTopics makes a bad command line of a topic or shell that cobra's own
// commands do not know, for which they would print help and succeed. They keep the
// output that root has now.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			cmd.Args = cobra.ArbitraryArgs
			cmd.RunE = func(*cobra.Command, []string) error {
				return usageErrorf("name a shell: bash, zsh, fish or powershell")
			}
		}
	}
}
